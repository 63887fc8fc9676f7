"""Which images train and which validate. An image that several sets label is on one side of every split."""

import zlib
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from pml_torch.data.sample import Sample
from pml_torch.data.sets import DataSet
from pml_torch.runtime.files import file_hash

OWN_VALIDATION_SHARE = 0.15
GLIMPSE = 1024  # bytes


@dataclass
class Splits:
    train: list[Sample]
    val: list[Sample]
    withheld: int = 0  # training images that were left out because another set validates on them


def load(data: DataSet) -> Splits:
    """The sets' own validation splits serve; if none has one, a share of the training images does."""
    parts = data.parts()
    splits, has_val = Splits([], []), False
    for part in parts:
        train, val = part.samples()
        splits.train += [replace(sample, weight=part.weight) for sample in train]
        splits.val += val or []
        has_val |= val is not None
    if len(parts) > 1:
        splits = _reconciled(splits)
    return splits if has_val else Splits(*split_off(splits.train, OWN_VALIDATION_SHARE, "val"))


def split_off(samples: list[Sample], share: float, purpose: str) -> tuple[list[Sample], list[Sample]]:
    """The rest, and a share picked by name, so that the pick does not depend on the order or the seed."""
    shuffled = _shuffled(samples, purpose)
    names = list(dict.fromkeys(map(_split_name, shuffled)))
    picked = set(names[: min(max(1, round(share * len(names))), len(names) - 1) if share else 0])
    return [s for s in shuffled if _split_name(s) not in picked], [s for s in shuffled if _split_name(s) in picked]


def _split_name(sample: Sample) -> str:
    return sample.same_as or sample.name


def _shuffled(samples: list[Sample], purpose: str) -> list[Sample]:
    return sorted(samples, key=lambda sample: zlib.crc32(f"{purpose}/{_split_name(sample)}".encode(errors="replace")))


def _reconciled(splits: Splits) -> Splits:
    """Give the copies of an image one name, and keep validation images out of training."""
    contents = _contents({sample.path for sample in splits.train + splits.val})
    validated, names = {contents[sample.path] for sample in splits.val}, dict[Hashable, str]()
    train = [
        replace(sample, same_as=names.setdefault(contents[sample.path], sample.name))
        for sample in splits.train
        if contents[sample.path] not in validated
    ]
    # A run validates on the first images only, and those should come from every set.
    return Splits(train, _shuffled(splits.val, "order"), len(splits.train) - len(train))


def _contents(paths: set[Path]) -> dict[Path, Hashable]:
    """Values that are equal for files with the same bytes. Only files that look alike at a glimpse are read whole."""
    alike = defaultdict(list)
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            file.seek(size // 2)
            alike[size, zlib.crc32(file.read(GLIMPSE))].append(path)
    return {path: file_hash(path) if len(group) > 1 else path for group in alike.values() for path in group}
