"""What users wait for besides the model: start-up, folders, and small and large images. Exits with 1 on a miss."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import common
import numpy as np

SIZES = [(64, 64), (500, 375), (2000, 1500), (6000, 4000)]
PROPOSE = common.ROOT / "propose.py"
BARE_CALLS = """import pathlib, sys, pml_torch
model = pml_torch.load("default", "cpu")
for path in pathlib.Path(sys.argv[1]).iterdir():
    model.propose(path)
"""


def run(*arguments, **environment):
    """The seconds and peak gigabytes of Python with these arguments, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=os.environ | environment, **quiet)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"python {' '.join(map(str, arguments))} failed")
        return np.array([time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9])


def best_run(*arguments):
    return np.min([run(*arguments) for _ in range(3)], axis=0)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("photos", nargs="?", type=Path, help="a folder of JPEG files; default: the sample photos")
    parser.add_argument("--many", type=int, default=1000, help="photos in the large folder; the small has a tenth")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return any(list(measurements(Path(folder), arguments.photos, arguments.many)))


def measurements(work, source, many):
    """Whether each target is missed. A child is charged its parent's memory too, so torch is imported last."""
    for size in SIZES:
        common.sample_photos(size)[0].save(work / f"{size[0]}.jpg")
    paths, few = sorted(source.glob("*.jpg")) if source else [work / "500.jpg"], many // 10
    for count in (1, few, many):
        (work / str(count)).mkdir()
        for index, path in zip(range(count), itertools.cycle(paths)):
            shutil.copyfile(path, work / str(count) / f"{index}.jpg")

    yield common.misses("--help, seconds", best_run(PROPOSE, "--help")[0], most=0.3)
    single = {size: best_run(PROPOSE, work / f"{size[0]}.jpg", "--format", "coco") for size in SIZES}
    cold, imports = single[500, 375][0], best_run("-c", "import torch, timm")[0]
    yield common.misses(f"a new process ({cold:.1f} s) over `import torch, timm`", cold / imports, most=2.5)
    first = run(PROPOSE, work / "500.jpg", NUMBA_CACHE_DIR=str(work / "kernels"))[0]
    yield common.misses("the first run's compilation, seconds", first - cold, most=40)
    bare = (run("-c", BARE_CALLS, work / str(few))[0] - best_run("-c", BARE_CALLS, work / "1")[0]) / (few - 1)
    folders = {count: run(PROPOSE, work / str(count), "--format", "coco") for count in (few, many)}
    for count, (_, gigabytes) in folders.items():
        yield common.misses(f"peak GB of {count} photos", gigabytes, most=1.5)
    yield common.misses("peak GB of 24 megapixels", single[SIZES[-1]][1], most=2)

    import pml_torch

    model = pml_torch.load("default", "cpu")
    calls = {size: min(timeit.repeat(partial(model.propose, work / f"{size[0]}.jpg"), number=1)) for size in SIZES}
    each = (folders[few][0] - cold) / (few - 1)
    yield common.misses(f"a folder ({each:.3f} s a photo) over the Python call", each / bare, most=1.2)
    yield common.misses("24 megapixels over 500×375", calls[SIZES[-1]] / calls[500, 375], most=5)
    for (width, height), (seconds, gigabytes) in single.items():
        print(
            f"{width}×{height}: the call {calls[width, height]:.2f} s; the command {seconds:.1f} s, {gigabytes:.2f} GB"
        )


if __name__ == "__main__":
    sys.exit(main())
