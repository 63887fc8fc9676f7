# @package _global_
# Multi-cue (Lee, Fidler and Dickinson): the grouping cues with no seeds, weighted by one structured SVM.
defaults:
  - paper
  - _self_

model:
  cues: [colour, texture, closure, symmetry]
  seed_count: 0
  mixture_components: 0
  ranker: closure

init: paper
symmetry: {steps: 0}
learner: {rounds: 1}
ranker: {steps: 0}
