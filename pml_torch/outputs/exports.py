"""One image's proposals as the bytes of each format. docs/formats.md describes them."""

import json
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image as Pillow

from pml_torch.io import ucm
from pml_torch.io.image import Image
from pml_torch.outputs.encoding import compact_json, written
from pml_torch.outputs.job import Job
from pml_torch.outputs.picture import overlay
from pml_torch.outputs.viewer import View
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.hierarchy import Hierarchy
from pml_torch.structures.proposals import Proposals

DETECTRON2_XYXY_ABS = 0
PICTURED_MASKS, PICTURED_OVERLAP = 10, 0.3


@dataclass
class Proposed:
    """What formats draw on. Each function does its work only if a format calls it."""

    job: Job
    proposals: Callable[[], Proposals]
    image: Callable[[], Image]
    hierarchy: Callable[[], Hierarchy]
    make_view: Callable[[], View]

    @cached_property
    def view(self) -> View:
        return self.make_view()


def overlay_jpeg(result: Proposed) -> bytes:
    shown = result.proposals()[: 5 * PICTURED_MASKS].filter(max_overlap=PICTURED_OVERLAP)[:PICTURED_MASKS]
    return written(overlay(result.image().pixels, shown.rles()).save, "jpeg", quality=90)


def native_file(result: Proposed) -> bytes:
    found = result.proposals()
    return found.to_bytes()


def coco_part(result: Proposed) -> bytes:
    records = result.proposals().to_coco(result.job.image_id, result.job.name, result.job.category_id)
    return compact_json(records)


def merge_json_lists(parts: Iterable[bytes], file: BinaryIO) -> None:
    """Without parsing them, and one at a time."""
    file.write(b"[")
    for index, items in enumerate(filter(None, (part[1:-1] for part in parts))):
        file.write(b",\n" * bool(index) + items)
    file.write(b"]\n")


def detectron2_part(result: Proposed) -> bytes:
    found = result.proposals()
    return json.dumps([result.job.image_id, found.boxes.tolist(), found.scores.logit(1e-7).tolist()]).encode()


def merge_detectron2(parts: Iterable[bytes], file: BinaryIO) -> None:
    content: dict[str, Any] = {"ids": [], "boxes": [], "objectness_logits": [], "bbox_mode": DETECTRON2_XYXY_ABS}
    for image_id, boxes, logits in map(json.loads, parts):
        content["ids"].append(image_id)
        content["boxes"].append(np.array(boxes, np.float32).reshape(-1, 4))
        content["objectness_logits"].append(np.array(logits, np.float32))
    _PortablePickler(file, protocol=4).dump(content)


class _PortablePickler(pickle.Pickler):
    """NumPy 2 pickles arrays through `numpy._core`, which NumPy 1.24 lacks. Every release has this constructor."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def mcg_file(result: Proposed) -> bytes:
    """MATLAB counts from 1, MCG numbers superpixels without gaps, and its boxes are inclusive y1 x1 y2 x2."""
    from scipy.io import savemat

    found = result.proposals()
    present = to_numpy(found.superpixel_extents()[0]) > 0
    labels = np.empty((len(found), 1), object)
    for row, member in enumerate(to_numpy(found.members)[:, present]):
        labels[row, 0] = (np.flatnonzero(member) + 1).astype(np.uint32)[None]
    content = {
        "superpixels": np.cumsum(present, dtype=np.uint32)[to_numpy(found.superpixels)],
        "labels": labels,
        "scores": to_numpy(found.scores).astype(np.float64)[:, None],
        "bboxes": to_numpy(found.boxes).astype(np.float64)[:, [1, 0, 3, 2]] + [1, 1, 0, 0],
    }
    return written(savemat, content, do_compression=True)


def label_png(result: Proposed) -> bytes:
    labels = to_numpy(result.proposals().label_map()).astype(np.uint16)
    return written(Pillow.fromarray(labels).save, "png", compress_level=3)


def ucm_file(result: Proposed) -> bytes:
    return written(partial(ucm.write, to_numpy(result.hierarchy().ucm2)))


def ucm_png(result: Proposed) -> bytes:
    return written(ucm.picture(to_numpy(result.hierarchy().ucm)).save, "png")
