# @package _global_
# The published method. It keeps the edge detector of `default`, which stands in for gPb.
defaults:
  - default
  - _self_

shipped: paper

model:
  superpixel_area: 250.0
  superpixel_level: 0.1
  cues: [colour, texture, closure, symmetry, location, colour_seed]
  seed_count: null
  mixture_components: 5
  area_step: 0.05
  whole_cuts: false
  hierarchy_candidates: false
  cluster_overlap: 0.9
  ranker: vgg
  diverse: false
  hierarchy: null

init: default
edges: {steps: 0}
ranker: {steps: 400, scales: [1]}
