defaults:
  - alternation
  - _self_

method: joint
steps: 20
