# Several sets: 'data.sets=[{kind: voc, root: data}, {kind: coco, root: DIR, weight: 2}]'
kind: mix
sets: ???
