# @package _global_
shipped: default

model:
  backbones:
    - {name: mobilenetv3_large_100.ra_in1k, revision: "96f46a1c52932f27492dff66c72378eb99b443a7", layers: [0, 1, 2]}
    - {name: vit_small_patch14_dinov2.lvd142m, revision: "4610ca143709d58a633b6397a74412c2c3842454", layers: [7, 11]}
  min_side: 448
  max_side: 640
  tiles: 1
  superpixel_area: 170.0
  superpixel_level: null
  cues: [colour, texture, closure, affinity, location, same_object]
  seed_count: 192
  mixture_components: 0
  area_step: 0.15
  whole_cuts: true
  hierarchy_candidates: true
  cluster_overlap: 1.0
  ranker: learned
  diverse: true
  hierarchy: {classifier: logistic, samples: 300, filter: true, rerank_from: 120, rerank_pairs: 4}
