"""Zooming in: overlapping crops of an image, and their masks joined on one label map."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch import host
from pml_torch.candidates import touching
from pml_torch.ranking.ordering import select
from pml_torch.regions.graph import extents
from pml_torch.regions.resampling import overlay, resize_labels

OVERLAP = 0.2  # of a tile's side
KEPT = 1500  # masks that each crop contributes


@dataclass
class Pool:
    """Scored candidate masks, not yet in order."""

    labels: Tensor  # int32 [h, w]
    members: Tensor  # bool [C, n]
    quality: Tensor  # [C], what they are ranked by
    iou: Tensor  # [C], predicted

    def __getitem__(self, rows: Tensor) -> "Pool":
        return Pool(self.labels, self.members[rows], self.quality[rows], self.iou[rows])

    def extents(self) -> tuple[Tensor, Tensor]:
        """The superpixels' areas [n] and boxes [n, 4]."""
        return host.run(extents, self.labels, self.members.shape[1])

    def best(self, count: int, diversity: float) -> tuple["Pool", Tensor]:
        """The best and most varied masks in order, and their falling scores."""
        rows, scores = select(self.members, *self.extents(), self.quality, count, diversity, 1 - 1e-9)
        return self[rows], scores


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


def join(pools: list[Pool], places: list[Window], size: tuple[int, int], workers: int | None) -> Pool:
    """One pool at `size`, on the common refinement of the pools' superpixels."""
    layers = []
    for pool, (rows, columns) in zip(pools, places):
        layers.append(pool.labels.new_zeros(size))  # 0 is outside the crop
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        layers[-1][rows, columns] = resize_labels(pool.labels, shape, workers) + 1
    labels, parents = overlay(layers)
    members = [F.pad(pool.members, (1, 0)).index_select(1, parent) for pool, parent in zip(pools, parents)]
    quality, iou = torch.cat([pool.quality for pool in pools]), torch.cat([pool.iou for pool in pools])
    return Pool(labels, torch.cat(members), quality, iou)
