"""COCO's three ways to write a mask, checked before pycocotools sees them, since it hangs or crashes on bad ones."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from pml_torch.data.sample import Rle
from pml_torch.runtime.jit import Array, Index, kernel

FARTHEST = 10  # image sides that a corner may lie outside; drawing takes memory in proportion


def to_rle(shape: Any, size: tuple[int, int], scale: tuple[float, float] = (1, 1)) -> Rle | None:
    """Polygons, with their x and y times `scale`, or either kind of RLE, as compressed RLE; None for no mask."""
    if not shape:
        return None
    if isinstance(shape, list):
        return _from_polygons(shape, size, scale)
    if not isinstance(shape, dict):
        raise ValueError(f"{str(shape)[:40]!r} is neither polygons nor run lengths")
    if tuple(int(float(side)) for side in shape["size"]) != size:
        raise ValueError(f"a mask has the size {list(shape['size'])} and its image {list(size)}")
    counts = shape["counts"]
    if isinstance(counts, list):
        runs = np.array(counts, float)
        length = runs.sum() if ((runs >= 0) & (runs == np.rint(runs))).all() else -1
    else:
        length = _length(np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8))
    if length != size[0] * size[1]:
        raise ValueError("a mask's run lengths do not add up to its size")
    if isinstance(counts, list):
        return coco_mask.frPyObjects({"size": list(size), "counts": runs.astype(np.uint32)}, *size)
    return {"size": list(size), "counts": counts}


def check_pixel_units(coordinates: np.ndarray, size: tuple[int, int], what: str) -> None:
    if not (np.abs(coordinates) <= FARTHEST * max(size)).all():
        raise ValueError(f"a {what} has coordinates that are no numbers or lie far outside the image")
    if np.abs(coordinates).max() < 1.1 and (coordinates != np.rint(coordinates)).any():
        raise ValueError(f"a {what}'s coordinates are normalised from 0 to 1, as YOLO's are, but COCO's are in pixels")


def _from_polygons(shape: list[Any], size: tuple[int, int], scale: tuple[float, float]) -> Rle | None:
    is_one_polygon = not isinstance(shape[0], list) or all(len(part) == 2 for part in shape)  # flat, or x, y pairs
    parts = [np.array(part, float).ravel() for part in ([shape] if is_one_polygon else shape)]
    parts = [part for part in parts if len(part) >= 6]  # pycocotools reads four numbers as a box
    if not parts:
        return None
    if any(len(part) % 2 for part in parts):
        raise ValueError("a polygon has an odd number of coordinates")
    check_pixel_units(np.concatenate(parts), size, "polygon")
    return coco_mask.merge(coco_mask.frPyObjects([(p.reshape(-1, 2) * scale).ravel().tolist() for p in parts], *size))


@kernel
def _length(text: Array) -> int:
    """The pixels that a compressed RLE covers, or -1 if it is malformed. `io/rle.py` describes the code."""
    total, index, last, last_but_one, value, shift = 0, 0, 0, 0, 0, 0
    for character in text:
        group: Index = np.int64(character) - 48
        if not 0 <= group < 64 or shift > 30:
            return -1
        value |= (group & 31) << shift
        shift += 5
        if group & 32:
            continue
        count = value - (1 << shift if group & 16 else 0) + (last_but_one if index > 2 else 0)
        if count < 0:
            return -1
        total, index, last, last_but_one, value, shift = total + count, index + 1, count, last, 0, 0
    return -1 if shift else total
