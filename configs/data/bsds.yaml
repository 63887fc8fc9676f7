# @package _global_
# BSDS500 labels no objects, so it trains the hierarchy of a model that has its other stages.
data: {kind: bsds, root: data/BSDS500}
init: ${shipped}
edges: {steps: 0}
