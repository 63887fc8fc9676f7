"""A user's own folder: `<split>/images` beside `<split>/labels`, which holds label images."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from pml_torch.data.label_images import LabelSet
from pml_torch.data.sample import Sample, no_truth
from pml_torch.errors import InputError
from pml_torch.io.image_files import READABLE, image_files

SPLITS = ("train", "val", "test")
LOSSLESS = (".png", ".tif", ".tiff")
# What tools add to the name that an image and its label share.
LABEL_ENDING = re.compile(
    r"([-_. ](cp_masks|masks?|labels?|lbl|seg|segmentation|gt|inst|instances?|annotations?|ome|png|jpe?g|tiff?))+$"
)
IMAGE_ENDING = re.compile(r"([-_. ](img|image|raw|ome))+$")


def samples(root: Path, split: str, labelled: bool = True) -> list[Sample]:
    """Unless `labelled`, images need no labels."""
    images, labels = root / split / "images", root / split / "labels"
    for folder in (images, labels) if labelled else (images,):
        if not folder.is_dir():
            raise InputError(f"{folder} is missing: a data folder has {split}/images and {split}/labels")
    by_name, by_bare_name = defaultdict(list), defaultdict(list)
    for path in _label_files(labels):
        by_name[_key(path, labels)].append(path)
        by_bare_name[LABEL_ENDING.sub("", _key(path, labels))].append(path)
    paths, label_set = image_files(images), LabelSet(partial(_all_label_files, root, split))
    keys = {_key(path, images) for path in paths}
    owners: dict[Path, Path] = {}
    found = []
    for path in paths:
        key, name = _key(path, images), path.relative_to(images)
        options = by_name[name.as_posix().lower()] or by_name[key]
        for bare in (key, IMAGE_ENDING.sub("", key)):
            options = options or [label for label in by_bare_name[bare] if _key(label, labels) not in keys]
        options = [label for label in options if label.suffix.lower() in LOSSLESS] or options
        if labelled:
            if not options:
                raise InputError(f"{path} has no label: expected {labels / name.with_suffix('.png')}")
            if len(options) > 1:
                raise InputError(f"{path} has two labels, {options[0]} and {options[1]}: keep one")
            if owners.setdefault(options[0], path) != path:
                raise InputError(f"{path} and {owners[options[0]]} would share the label {options[0]}")
        label = options[0] if len(options) == 1 else None
        truth = partial(label_set.truth, label, path) if label else partial(no_truth, path)
        found.append(Sample(path, name.as_posix(), truth, label=label))
    return found


def _label_files(folder: Path) -> list[Path]:
    return [path for path in image_files(folder) if path.suffix.lower() in READABLE]


def _all_label_files(root: Path, split: str) -> list[Path]:
    """Of every split, so that all are understood alike."""
    return [path for name in sorted({split, *SPLITS}) for path in _label_files(root / name / "labels")]


def _key(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix().lower()
