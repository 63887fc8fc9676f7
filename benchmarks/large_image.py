"""A 24-megapixel photo against a small one, from the file to run lengths. Exits with 1 if a target is missed."""

import resource
import sys
import tempfile
import timeit
from pathlib import Path

from PIL import Image

import pml_torch
from pml_torch.files import SAMPLES

MOST_TIMES, MOST_GIGABYTES = 5, 2


def seconds(model, size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "photo.jpg")
        Image.open(SAMPLES / "coffee.jpg").resize(size).save(path)
        return min(timeit.repeat(lambda: model.propose(path).rles(), number=1, repeat=3))


def main():
    model = pml_torch.load("default", "cpu")
    small, large = seconds(model, (500, 375)), seconds(model, (6000, 4000))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    print(f"500×375: {small:.2f} s; 6000×4000: {large:.2f} s ({large / small:.1f}×); peak memory {gigabytes:.2f} GB")
    return large > MOST_TIMES * small or gigabytes > MOST_GIGABYTES


if __name__ == "__main__":
    sys.exit(main())
