"""Masks as polygons with few corners."""

from typing import Any

import numpy as np
import shapely
from contourpy import contour_generator
from pycocotools import mask as coco_mask
from scipy.spatial import KDTree
from shapely import MultiPolygon, Polygon

LEAST_IOU = 0.98  # with the mask. The promise is .97: readers differ on pixels whose centre is on an edge.
FINEST = 0.2  # pixels: a smaller tolerance removes no corner of a traced outline


def outline(mask: np.ndarray, corner: tuple[int, int] = (0, 0)) -> MultiPolygon:
    """A valid geometry for bool `mask` [h, w], whose first pixel begins at `corner`."""
    traced, encoded = _traced(mask), coco_mask.encode(np.asfortranarray(mask, np.uint8))
    tolerance = max(1.0, 2 * (1 - LEAST_IOU) * traced.area / traced.length)
    while tolerance >= FINEST:
        simple = _simplified(traced, tolerance)
        drawn = coco_mask.merge(coco_mask.frPyObjects([ring.ravel() for ring in rings(simple)], *mask.shape))
        if coco_mask.iou([drawn], [encoded], [0])[0, 0] >= LEAST_IOU and simple.is_valid:
            break
        tolerance *= 0.75
    else:
        simple = _simplified(traced, 0)
    return shapely.transform(simple, lambda points: points + corner)


def rings(shape: MultiPolygon) -> list[np.ndarray]:
    """The corners [n, 2] of each piece, for formats that have no holes."""
    return [joined([shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(piece)]) for piece in shape.geoms]


def joined(loops: list[np.ndarray]) -> np.ndarray:
    """One ring that fills as `loops` do: it leaves the first for each other one, and returns along the same line."""
    first, *others = loops
    if not others:
        return first
    tree, places, detours = KDTree(first), [], []
    for loop in others:
        distances, nearest = tree.query(loop)
        start = distances.argmin()
        detours.append(np.vstack([first[nearest[start]], loop[start:], loop[: start + 1]]))
        places += [nearest[start]] * len(detours[-1])
    return np.insert(first, places, np.vstack(detours), axis=0)


def _traced(mask: np.ndarray) -> MultiPolygon:
    """Midway between the centres of the pixels inside and outside."""
    filled: Any = contour_generator(z=np.pad(mask, 1), fill_type="OuterOffset").filled(0.5, 2)
    loops = (np.split(piece - 0.5, starts[1:-1]) for piece, starts in zip(*filled))
    return MultiPolygon([Polygon(shell, holes) for shell, *holes in loops])


def _simplified(shape: MultiPolygon, tolerance: float) -> MultiPolygon:
    return shapely.multipolygons(shapely.get_parts(shape.simplify(tolerance)))
