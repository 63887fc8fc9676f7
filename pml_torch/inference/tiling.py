"""Zooming in: overlapping crops of an image, and their masks joined on one label map."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from pml_torch.inference.candidates import touching
from pml_torch.ranking.ordering import select
from pml_torch.regions.resampling import overlay, resize_labels
from pml_torch.runtime import host
from pml_torch.runtime.jit import Array
from pml_torch.structures.graph import extents

OVERLAP = 0.2  # of a tile's side
KEPT = 1000  # masks that each crop contributes
DIVERSITY = 2.0  # of that pick, as `select` takes it


@dataclass
class Pool:
    """Scored candidate masks, not yet in order."""

    labels: Tensor  # int32 [h, w]
    members: Tensor  # bool [C, n]
    quality: Tensor  # [C], what they are ranked by
    iou: Tensor  # [C], predicted

    def __getitem__(self, rows: Tensor) -> "Pool":
        return Pool(self.labels, self.members[rows], self.quality[rows], self.iou[rows])

    def thinned(self) -> "Pool":
        """The `KEPT` best and most varied masks."""
        area, boxes = host.run(extents, self.labels, self.members.shape[1])
        return self[select(self.members, area, boxes, self.quality, KEPT, DIVERSITY)[0]]


Window = tuple[slice, slice]


def everything(size: tuple[int, int]) -> Window:
    return slice(0, size[0]), slice(0, size[1])


def zoom(tiles: int) -> float:
    return tiles - (tiles - 1) * OVERLAP


def windows(size: tuple[int, int], tiles: int) -> list[Window]:
    """The rows and columns of each crop of a `tiles` × `tiles` grid."""

    def spans(side: int) -> list[slice]:
        length = max(1, round(side / zoom(tiles)))
        starts = sorted({round(index * (side - length) / (tiles - 1)) for index in range(tiles)})
        return [slice(start, start + length) for start in starts]

    return list(product(spans(size[0]), spans(size[1])))


def uncut(pool: Pool, window: Window, size: tuple[int, int]) -> Pool:
    """Drop a crop's masks that run into one of its sides that is not the image's: they may be cut off."""
    (rows, columns), labels = window, pool.labels
    sides = zip(
        (labels[0], labels[-1], labels[:, 0], labels[:, -1]),
        (rows.start > 0, rows.stop < size[0], columns.start > 0, columns.stop < size[1]),
    )
    return pool[~touching(pool.members, torch.cat([labels[0, :0], *(side for side, inner in sides if inner)]))]


def refinement(
    pools: list[Pool], places: list[Window], size: tuple[int, int], workers: int | None
) -> tuple[Tensor, Tensor]:
    """The common refinement of the pools' superpixels at `size`, and its parents as `cover` takes them."""
    layers = []
    for pool, (rows, columns) in zip(pools, places):
        layers.append(pool.labels.new_zeros(size))  # 0 is outside the crop
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        layers[-1][rows, columns] = resize_labels(pool.labels, shape, workers) + 1
    labels, parents = overlay(torch.stack(layers))
    return labels, parents - 1


def gather(pools: list[Pool], parents: Tensor, rows: Tensor) -> Tensor:
    """bool [len(rows), atoms]: those `rows` of all the pools' masks, on the common refinement."""

    def take(parents: Array, rows: Array) -> Array:
        members, start = np.empty((len(rows), parents.shape[1]), bool), 0
        for pool, parent in zip(pools, parents):
            own = (rows >= start) & (rows < start + len(pool.members))
            members[own] = np.pad(pool.members.numpy()[rows[own] - start], ((0, 0), (0, 1))).take(parent, axis=1)
            start += len(pool.members)
        return members

    return host.run(take, parents, rows)
