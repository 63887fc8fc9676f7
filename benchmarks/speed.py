"""Each model against OpenCV's Selective Search in fast mode, on the same photos in turn. Exits with 1 on a miss.

python benchmarks/speed.py [PHOTO ...]
"""

import sys
import timeit
from functools import partial

import cv2
import numpy as np
from PIL import Image

import pml_torch
from pml_torch.files import SAMPLES

PEER = "Selective Search"
TARGETS = {"default": 1, "fast": 1 / 3, "fine": 6}  # the longest time, as a multiple of the yardstick's
YARDSTICKS = {"default": PEER, "fast": PEER, "fine": "default"}


def selective_search(photo):
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(photo[..., ::-1]))
    search.switchToSelectiveSearchFast()
    return search.process()


def main():
    paths = sys.argv[1:] or sorted(SAMPLES.glob("*.jpg"))
    photos = [np.array(Image.open(path).convert("RGB").resize((500, 375))) for path in paths]
    methods = {PEER: selective_search} | {name: pml_torch.load(name, "cpu").propose for name in TARGETS}
    for method in methods.values():
        method(photos[0])
    times = [[timeit.timeit(partial(method, photo), number=1) for method in methods.values()] for photo in photos]
    mean = dict(zip(methods, np.mean(times, axis=0)))
    print(f"{len(photos)} photos at 500×375\n{PEER:18}{mean[PEER]:6.2f} s")
    ratios = {name: mean[name] / mean[yardstick] for name, yardstick in YARDSTICKS.items()}
    for name, ratio in ratios.items():
        print(f"{name:18}{mean[name]:6.2f} s  {ratio:.2f}× the time of {YARDSTICKS[name]}, target {TARGETS[name]:.2f}×")
    return any(ratios[name] > target for name, target in TARGETS.items())


if __name__ == "__main__":
    sys.exit(main())
