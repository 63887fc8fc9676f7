# @package _global_
defaults:
  - default
  - _self_

model:
  tiles: 2
