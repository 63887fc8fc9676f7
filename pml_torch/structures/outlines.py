"""Masks as polygons with few corners."""

from typing import Any

import numpy as np
import shapely
from contourpy import contour_generator
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from scipy import ndimage
from scipy.spatial import KDTree
from shapely import MultiPolygon, Polygon

from pml_torch.data.sample import decode

LEAST_IOU = 0.98  # with the mask. The promise is .97: readers differ on pixels whose centre is on an edge.
INSET = 0.05  # pixels: each corner lies in a pixel of the mask, for the readers that round coordinates down
FINEST = 0.2  # pixels: a smaller tolerance removes no corner of a traced outline


def outline(mask: np.ndarray, corner: tuple[int, int] = (0, 0)) -> MultiPolygon:
    """A valid geometry for bool `mask` [h, w], whose first pixel begins at `corner`."""
    traced = _traced(mask)
    tolerance = max(1.0, 2 * (1 - LEAST_IOU) * traced.area / traced.length)
    while tolerance >= FINEST:
        simple = _simplified(traced, tolerance)
        if simple.is_valid and _fits(simple, mask):
            break
        tolerance *= 0.75
    else:
        simple = _simplified(traced, 0)
    return shapely.transform(simple, lambda points: (points + corner).round(2))


def rings(shape: MultiPolygon) -> list[np.ndarray]:
    """The corners [n, 2] of each piece, for formats that have no holes."""
    return [joined(loops(piece)) for piece in shape.geoms]


def loops(piece: Polygon) -> list[np.ndarray]:
    """The corners [n, 2] of its outside, and then of each hole."""
    return [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(piece)]


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """One ring that fills as `parts` do: it leaves the first for each other one, and returns along the same line."""
    first, *others = parts
    if not others:
        return first
    tree, places, detours = KDTree(first), [], []
    for loop in others:
        distances, nearest = tree.query(loop)
        start = distances.argmin()
        detours.append(np.vstack([first[nearest[start]], loop[start:], loop[: start + 1]]))
        places += [nearest[start]] * len(detours[-1])
    return np.insert(first, places, np.vstack(detours), axis=0)


def _fits(shape: MultiPolygon, mask: np.ndarray) -> bool:
    """However a reader fills it: with its edge after rounding down, by the pixels' centres, or as pycocotools does."""
    pieces, drawing = [ring.ravel() for ring in rings(shape)], Image.new("1", mask.shape[::-1])
    pen = ImageDraw.Draw(drawing)
    for draw in (pen.polygon, pen.line):  # as Pillow fills it, and then as OpenCV does
        for piece in pieces:
            draw([*piece.tolist(), *piece[:2].tolist()], fill=1)
        if _iou(filled := np.array(drawing), mask) < LEAST_IOU:
            return False
    rows, columns = ndimage.morphological_gradient(filled.astype(np.uint8), 3, mode="constant").nonzero()
    filled[rows, columns] = shapely.contains_xy(shape, columns + 0.5, rows + 0.5)  # they differ only along the edge
    if _iou(filled, mask) < LEAST_IOU:
        return False
    return _iou(decode(coco_mask.merge(coco_mask.frPyObjects(pieces, *mask.shape))), mask) >= LEAST_IOU


def _iou(a: np.ndarray, b: np.ndarray) -> float:
    return np.count_nonzero(a & b) / np.count_nonzero(a | b)


def _traced(mask: np.ndarray) -> MultiPolygon:
    """About midway between the centres of the pixels inside and outside."""
    filled: Any = contour_generator(z=np.pad(mask, 1), fill_type="OuterOffset").filled(0.5 + INSET, 2)
    pieces = (np.split(piece - 0.5, starts[1:-1]) for piece, starts in zip(*filled))
    return MultiPolygon([Polygon(shell, holes) for shell, *holes in pieces])


def _simplified(shape: MultiPolygon, tolerance: float) -> MultiPolygon:
    return shapely.multipolygons(shapely.get_parts(shape.simplify(tolerance)))
