"""COCO 2014 and 2017, and any instance annotations in COCO's JSON."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from pml_torch.data.coco_layout import ImageFinder, find_unsplit
from pml_torch.data.coco_layout import find_annotations as find_annotations
from pml_torch.data.coco_masks import check_pixel_units
from pml_torch.data.coco_masks import to_rle as to_rle
from pml_torch.data.sample import KINDS, Sample, Truth, no_truth
from pml_torch.errors import InputError
from pml_torch.io.image_files import open_stack
from pml_torch.io.stack import Size, check_size

Record = dict[str, Any]
FLAGS = {"": False, "none": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


@dataclass(slots=True)
class _Entry:
    """One of the file's images."""

    id: int | str
    name: str
    path: Path
    size: Size | None
    scale: tuple[float, float] = (1, 1)  # of x and y, from the file's coordinates to the image's


class _Annotation(NamedTuple):
    shape: Any
    category: str
    is_crowd: bool
    is_brush: bool
    kind: str
    confidence: float
    named: bool


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def samples(
    root: Path, split: str, year: int | None = None, images: Path | None = None, labelled: bool = True
) -> list[Sample]:
    """`root` is the set's folder, or a JSON file, which then is the split. Masks are read only if `labelled`."""
    path = root if root.is_file() else find_annotations(root, split, year) or find_unsplit(root)
    if path is None:
        raise InputError(f"{root} has no COCO annotations for {split}, such as annotations/instances_{split}2017.json")
    content = read_json(path)
    with _naming(path):
        entries, category_id = _entries(content, path, images), _a_category_id(content)
        complete = not _flag(_info(content).get("model_labelled"))
        annotations = _annotations(content, entries, complete) if labelled else {}
    return [
        Sample(
            entry.path,
            entry.name,
            partial(_truth, path, entry, annotations[key], complete) if labelled else partial(no_truth, entry.path),
            entry.id,
            size=entry.size,
            category_id=category_id,
        )
        for key, entry in entries.items()
    ]


def boxes(path: Path) -> dict[str, list[tuple[float, float, float, float]]]:
    """x1, y1, x2, y2 of every object but the crowds, by each image's `file_name`."""
    content = read_json(path)
    with _naming(path):
        entries = _entries(content, path, None)
        found: dict[str, list[tuple[float, float, float, float]]] = {entry.name: [] for entry in entries.values()}
        for key, record in _records(content, entries):
            if _is_crowd(record):
                continue
            entry, box = entries[key], np.array(record["bbox"], float).reshape(2, 2)
            check_pixel_units(box, entry.size or (2**16, 2**16), "box")
            (left, top), (right, bottom) = np.sort(box.cumsum(0) * entry.scale, axis=0).tolist()
            found[entry.name].append((left, top, right, bottom))
    return found


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a COCO instances file: {problem}") from error


def _entries(content: Record, path: Path, images: Path | None) -> dict[str, _Entry]:
    if not isinstance(content, dict):
        raise ValueError("it has no table of `images`")
    finder, is_label_studio = ImageFinder(path, images), _info(content).get("contributor") == "Label Studio"
    entries: dict[str, _Entry] = {}
    files: dict[str, _Entry] = {}
    for image in content["images"]:
        height, width = (int(float(image.get(side) or 0)) for side in ("height", "width"))
        name = str(image.get("file_name") or "").strip()
        if not name:
            raise InputError(f"the image {image['id']} has no `file_name`")
        entry = _Entry(_id(image["id"]), name, finder.find(name), (height, width) if height > 0 and width > 0 else None)
        if (other := entries.setdefault(_key(entry.id), entry)) is not entry:
            raise InputError(f"the images {other.name} and {name} share the id {entry.id}")
        if (other := files.setdefault(os.path.abspath(entry.path), entry)) is not entry:
            raise InputError(
                f"the images {other.id} ({other.name}) and {entry.id} ({name}) share the file {entry.path}"
            )
        if is_label_studio and entry.size:
            # It shows a photo upright, but scales what was drawn on it by the size that the photo is stored at.
            with suppress(InputError), open_stack(entry.path) as stack:
                if entry.size == stack.size != stack.upright_size():
                    entry.size, entry.scale = (width, height), (height / width, width / height)
    return entries


def _records(content: Record, entries: dict[str, _Entry]) -> Iterator[tuple[str, Record]]:
    if content.get("annotations") is None:
        raise InputError("it has no `annotations`, so it serves only for proposing")
    for record in content["annotations"]:
        if (key := _key(record["image_id"])) not in entries:
            raise InputError(f"annotations refer to an image with the id {key}, and there is none")
        yield key, record


def _annotations(content: Record, entries: dict[str, _Entry], complete: bool) -> dict[str, list[_Annotation]]:
    categories = {_key(category["id"]): category.get("name", "") for category in content.get("categories") or []}
    found = defaultdict(list)
    for key, record in _records(content, entries):
        kind = record.get("kind") or KINDS[0]
        if kind not in KINDS and not complete:  # in other sets, the field may mean something else
            raise InputError(f"an annotation's kind is {kind!r}, and must be one of {', '.join(KINDS)}")
        found[key].append(
            _Annotation(
                record.get("segmentation"),
                categories.get(_key(record.get("category_id")), ""),
                _is_crowd(record),
                _is_brush(record),
                kind if kind in KINDS else KINDS[0],
                _confidence(record.get("score"), complete),
                record.get("prompt") != "point",
            )
        )
    if found and not any(_is_mask(one.shape) for some in found.values() for one in some):
        raise InputError("its annotations are only boxes, with no mask as `segmentation`: export polygons or masks")
    return found


def _is_mask(shape: Any) -> bool:
    """Converters from detection sets leave it empty, or repeat the box's four numbers."""
    if not isinstance(shape, list):
        return bool(shape)
    return sum(len(part) if isinstance(part, list) else 1 for part in shape) > 4 or dict in map(type, shape)


def _truth(path: Path, entry: _Entry, annotations: list[_Annotation], complete: bool) -> Truth:
    size = entry.size
    if size is None:
        with open_stack(entry.path) as stack:
            size = stack.upright_size()
    truth, crowds = Truth(size, complete=complete), []
    if entry.scale != (1, 1):
        truth.notes.add("Label Studio's polygons on turned photos are scaled to the upright photo")
    for annotation in annotations:
        try:
            check_size(*size)
            mask = to_rle(annotation.shape, size, entry.scale)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{path}: bad segmentation for image {entry.id} ({entry.name}): {error}") from error
        if mask is None:
            truth.maskless += 1
        elif annotation.is_crowd:
            crowds.append(mask)
        else:
            truth.objects.append(mask)
            truth.categories.append(annotation.category)
            truth.kinds.append(annotation.kind)
            truth.confidences.append(annotation.confidence)
            truth.named.append(annotation.named)
            if annotation.is_brush:
                truth.notes.add("CVAT's brush masks are objects, although it marks them as crowds")
    truth.crowd = coco_mask.merge(crowds) if crowds else None
    return truth


def _is_brush(record: Record) -> bool:
    """CVAT sets `iscrowd` on whatever it writes as run lengths. COCO's true crowds have no `occluded`."""
    is_rle = isinstance(record.get("segmentation"), dict)
    return is_rle and _flag(record.get("iscrowd")) and "occluded" in (record.get("attributes") or ())


def _is_crowd(record: Record) -> bool:
    return _flag(record.get("iscrowd")) and not _is_brush(record)


def _a_category_id(content: Record) -> int | str:
    """The most used one, since exports also list categories that no object has."""
    uses: Counter[str] = Counter()
    with suppress(KeyError, TypeError):  # proposing must work whatever state the annotations are in
        uses.update(_key(record["category_id"]) for record in content["annotations"])
    ids = [_id(category["id"]) for category in content.get("categories") or []]
    return max(ids, key=lambda category: uses[_key(category)], default=1)


def _info(content: Record) -> Record:
    return content["info"] if isinstance(content.get("info"), dict) else {}


def _id(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(value: Any) -> str:
    """Hand-edited files and some exporters write 1 as "1" or 1.0."""
    return str(_id(value)).strip()


def _confidence(score: Any, complete: bool) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= float(score) <= 1:
            return float(score)
    if score is None or complete:  # in a set that no model labelled, the field may mean something else
        return 1.0
    raise InputError(f"an annotation's score is {score!r}, and must be a number from 0 to 1")


def _flag(value: Any) -> bool:
    if (text := _key(value).lower()) not in FLAGS:
        raise ValueError(f"{value!r} is neither 0 nor 1")
    return FLAGS[text]
