kind: coco
root: data/coco
year: null
images: null
