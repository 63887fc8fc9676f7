# VOC, COCO and BSDS500 together: root holds VOCdevkit, coco and BSDS500.
kind: all
root: data
