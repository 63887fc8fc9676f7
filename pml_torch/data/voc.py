"""PASCAL VOC instance segmentation, in torchvision's layout."""

import re
from functools import partial
from pathlib import Path

from pml_torch.data.label_images import check_fit
from pml_torch.data.sample import Sample, Truth
from pml_torch.errors import InputError
from pml_torch.io.labels import read_labels

VOID = 255
LISTS, DETECTION_LISTS = "ImageSets/Segmentation", "ImageSets/Main"


def find_root(root: Path, lists: tuple[str, ...] = (LISTS,)) -> Path | None:
    bases = (root / below for below in ("", "VOC2012", "VOCdevkit/VOC2012"))
    return next((base for base in bases if any((base / name).is_dir() for name in lists)), None)


def download(root: Path) -> None:
    from torchvision.datasets import VOCSegmentation

    try:
        VOCSegmentation(root, "2012", download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"cannot download VOC 2012 into {root} ({error}); give data.root=DIR if you have it"
        ) from error


def samples(root: Path, split: str, labelled: bool = True) -> list[Sample]:
    """The split's segmented images. Unless `labelled`, its detection list too, which need not hold them all."""
    lists = (LISTS,) if labelled else (LISTS, DETECTION_LISTS)
    base = find_root(root, lists)
    if base is None:
        raise InputError(f"{root} is not a VOC set: it has no {' or '.join(lists)}, nor has its VOCdevkit/VOC2012")
    files = [base / name / f"{split}.txt" for name in lists]
    if not any(file.is_file() for file in files):
        raise InputError(
            f"VOC has no split {split}{' with masks' * labelled}: there is no {' or '.join(map(str, files))}"
        )
    found = []
    for stem in dict.fromkeys(stem for file in files if file.is_file() for stem in _stems(file)):
        image, label = base / "JPEGImages" / f"{stem}.jpg", base / "SegmentationObject" / f"{stem}.png"
        found.append(Sample(image, f"{stem}.jpg", partial(_truth, label, image), stem, label=label))
    return found


def _stems(list_file: Path) -> list[str]:
    text = list_file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{list_file} is not UTF-8 text: save it as UTF-8")
    return re.sub(r"(?m)(?<=\S)[ \t]+(-1|0|1)[ \t]*$", "", text).split()  # a class's list has a second column


def _truth(label: Path, image: Path) -> Truth:
    truth = Truth.from_labels(read_labels(label).clip(min=0), VOID)
    check_fit(label, truth.size, image)
    return truth
