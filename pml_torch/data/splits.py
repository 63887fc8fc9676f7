"""From a data config to its training and validation images."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pml_torch.data import bsds, coco, folder, shapes, voc
from pml_torch.data.sample import Sample
from pml_torch.errors import InputError

OWN_VALIDATION_SHARE = 0.15


def fetch(data: Mapping[str, Any]) -> None:
    """Download or generate what the config asks for. One process does this for all."""
    root = _root(data)
    if data["kind"] == "voc" and data["download"] and not voc.find_root(root):
        voc.download(root)
    elif data["kind"] == "shapes":
        for split in ("train", "val"):
            shapes.generate(root, split, data[f"{split}_images"])


def load(data: Mapping[str, Any]) -> tuple[list[Sample], list[Sample]]:
    root, kind = _root(data), data["kind"]
    if not root.exists():
        raise InputError(f"data.root: {root} does not exist")
    if kind == "all":
        train = voc.samples(root, "train") + coco.samples(root / "coco", "train") + bsds.samples(root, "train")
        return train, voc.samples(root, "val")
    if kind in ("voc", "bsds"):
        reader = voc if kind == "voc" else bsds
        return reader.samples(root, "train"), reader.samples(root, "val")
    if kind == "shapes":
        return folder.samples(root, "train")[: data["train_images"]], folder.samples(root, "val")[: data["val_images"]]
    if kind == "coco":
        images = Path(data["images"]).expanduser() if data["images"] else None
        train = coco.samples(root, "train", data["year"], images)
        if root.is_dir() and coco.find_annotations(root, "val", data["year"]):
            return train, coco.samples(root, "val", data["year"], images)
    else:
        train = folder.samples(root, "train")
        if (root / "val").is_dir():
            return train, folder.samples(root, "val")
    return split_off(train, OWN_VALIDATION_SHARE, "val")


def split_off(samples: list[Sample], share: float, purpose: str) -> tuple[list[Sample], list[Sample]]:
    """The rest, and a share picked by name, so that the pick does not depend on the order or the seed."""
    shuffled = sorted(samples, key=lambda sample: zlib.crc32(f"{purpose}/{sample.name}".encode(errors="replace")))
    count = min(max(1, round(share * len(samples))), len(samples) - 1) if share else 0
    return shuffled[count:], shuffled[:count]


def _root(data: Mapping[str, Any]) -> Path:
    return Path(str(data["root"])).expanduser()
