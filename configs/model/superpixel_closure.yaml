# @package _global_
# Superpixel Closure (Levinshtein, Sminchisescu and Dickinson): contour gap against area, with no seeds.
defaults:
  - multicue
  - _self_

model:
  cues: [closure]
