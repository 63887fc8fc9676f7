# @package _global_
# The paper's cues, seeds and pruning on UCM superpixels, with no region network.
defaults:
  - default
  - _self_

model:
  superpixel_area: 250.0
  superpixel_level: 0.1
  cues: [colour, texture, closure, location, colour_seed]
  seed_count: 192
  mixture_components: 5
  area_step: 0.05
  whole_cuts: false
  hierarchy_candidates: false
  cluster_overlap: 0.95

ranker: {steps: 400, scales: [1, -0.6]}
