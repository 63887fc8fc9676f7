"""BSDS500: several full segmentations an image, and no objects."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from pml_torch.data.sample import Sample, Truth
from pml_torch.errors import InputError
from pml_torch.io.image_files import image_files


def samples(root: Path, split: str, labelled: bool = True) -> list[Sample]:
    for below in ("", "data", "BSDS500/data", "BSR/BSDS500/data"):
        images, truths = root / below / "images" / split, root / below / "groundTruth" / split
        if (truths if labelled else images).is_dir():
            return [
                Sample(path, path.name, partial(_truth, truths / f"{path.stem}.mat"), has_objects=False)
                for path in image_files(images)
            ]
    raise InputError(f"{root} is not BSDS500: it has no data/{'groundTruth' if labelled else 'images'}/{split}")


def _truth(path: Path) -> Truth:
    with path.open("rb") as file:
        partitions = [entry["Segmentation"][0, 0].astype(np.int32) for entry in loadmat(file)["groundTruth"][0]]
    return Truth(partitions[0].shape, partitions=partitions)
