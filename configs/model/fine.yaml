# @package _global_
defaults:
  - default
  - _self_

shipped: fine

model:
  tiles: 2
