"""A user's own folder: `<split>/images` beside `<split>/labels`, which holds instance PNGs."""

from collections import Counter
from functools import partial
from pathlib import Path

from pml_torch.data.sample import Sample, Truth
from pml_torch.errors import InputError
from pml_torch.io.images import image_files, read_labels


def samples(root: Path, split: str, labelled: bool = True) -> list[Sample]:
    images, labels = root / split / "images", root / split / "labels"
    for folder in (images, labels):
        if not folder.is_dir():
            raise InputError(f"{folder} is missing: a data folder has {split}/images and {split}/labels")
    label_files = {
        _key(path, labels): path for path in image_files(labels) if path.suffix.lower() in (".png", ".tif", ".tiff")
    }
    paths = image_files(images)
    uses = Counter(_key(path, images) for path in paths)
    found = []
    for path in paths:
        key = _key(path, images)
        if key not in label_files:
            raise InputError(f"{path} has no label: expected {labels / path.relative_to(images).with_suffix('.png')}")
        if uses[key] > 1:
            raise InputError(f"{path} and another image of that name would share the label {label_files[key]}")
        found.append(Sample(path, path.relative_to(images).as_posix(), partial(_truth, label_files[key])))
    return found


def _key(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix().lower()


def _truth(path: Path) -> Truth:
    labels, is_palette = read_labels(path)
    # In a palette, as in VOC, 255 is void. In plain grey it is the usual value of a lone object.
    is_void = is_palette and ((labels > 0) & (labels < 255)).any() and 254 not in labels
    return Truth.from_labels(labels, 255 if is_void else None)
