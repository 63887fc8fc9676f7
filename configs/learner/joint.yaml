defaults:
  - alternation
  - _self_

method: joint
steps: 20
tolerance: 1e-3
