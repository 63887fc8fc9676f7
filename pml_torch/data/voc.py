"""PASCAL VOC instance segmentation, in torchvision's layout."""

from functools import partial
from pathlib import Path

import numpy as np

from pml_torch.data.sample import Sample, Truth
from pml_torch.errors import InputError
from pml_torch.io.images import open_image

VOID = 255
LISTS = "ImageSets/Segmentation"


def find_root(root: Path) -> Path | None:
    return next(
        (root / below for below in ("", "VOC2012", "VOCdevkit/VOC2012") if (root / below / LISTS).is_dir()), None
    )


def download(root: Path) -> None:
    from torchvision.datasets import VOCSegmentation

    try:
        VOCSegmentation(root, "2012", download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"cannot download VOC 2012 into {root} ({error}); give data.root=DIR if you have it"
        ) from error


def samples(root: Path, split: str, labelled: bool = True) -> list[Sample]:
    base = find_root(root)
    if base is None:
        raise InputError(f"{root} is not a VOC set: it has no {LISTS} or VOCdevkit/VOC2012/{LISTS}")
    stems = dict.fromkeys((base / LISTS / f"{split}.txt").read_text(encoding="utf-8-sig", errors="replace").split())
    return [
        Sample(
            base / "JPEGImages" / f"{stem}.jpg",
            f"{stem}.jpg",
            partial(_truth, base / "SegmentationObject" / f"{stem}.png"),
            stem,
        )
        for stem in stems
    ]


def _truth(path: Path) -> Truth:
    with open_image(path) as labels:
        return Truth.from_labels(np.asarray(labels), VOID)
