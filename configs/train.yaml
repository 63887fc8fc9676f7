# docs/training.md explains each setting. A model or a data set may change the defaults below.
defaults:
  - _self_
  - trainer: default
  - learner: alternation
  - model: default
  - data: voc

out: null
seed: 0
init: null
adapt: false
validate_first: false
val_images: 200
held_out: 0.2
cache: ~/.cache/pml-torch
backbone_dir: null

edges: {steps: 2000, batch: 4, rate: 3e-3, decay: 0.05, scales: [1, -0.6]}
regions: {steps: 3000, batch: 4, rate: 3e-3, decay: 0.1, scales: [1, -0.6, -0.85]}
ranker: {steps: 600, batch: 4, rate: 3e-3, decay: 0.1, scales: [1, -0.6, -0.85]}
