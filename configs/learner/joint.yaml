defaults:
  - alternation
  - _self_

method: joint
tolerance: 1e-3
