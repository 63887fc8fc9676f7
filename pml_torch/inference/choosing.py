"""The candidates of a tile that are its objects.

An answer raises the expected F1 if its chance of being right is above some threshold, which training calibrates. So the
best set is the one without overlaps that has the greatest sum of qualities above that threshold.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from pml_torch.runtime.jit import Array
from pml_torch.structures.candidates import Candidates
from pml_torch.structures.masks import mask_boxes
from pml_torch.structures.suppression import select
from pml_torch.structures.tile import Tile

CONFLICT = 0.3  # of the smaller mask: two that share more cannot both be objects, and neither becomes a sliver
NEAR_COPY = 0.6  # the IoU from which two masks mean the same object
VOTING_POWER = 4


@dataclass(frozen=True)
class Choice:
    """K objects of a tile, the best first."""

    tile: Tile
    superpixels: Array  # int32 [h, w]
    votes: Array  # [K, n], the share of each object's near copies that hold each superpixel
    boxes: Array  # int [K, 4] in the tile's pixels, round the superpixels that most of them hold
    scores: Array  # [K]

    def __getitem__(self, rows: Array) -> "Choice":
        return replace(self, votes=self.votes[rows], boxes=self.boxes[rows], scores=self.scores[rows])


def choose(candidates: Candidates, threshold: float) -> Choice:
    graph = candidates.graph
    candidates = candidates[candidates.scores.quality > threshold / 2]
    members, quality, area = candidates.members, candidates.scores.quality.numpy(), graph.area.numpy()
    rows = select(members, graph.area, graph.boxes, candidates.scores.quality, len(members), 0, NEAR_COPY)[0].numpy()
    rows = rows[quality[rows] > threshold]

    masks = sparse.csr_array(members.numpy()).astype(np.float32)
    sizes, weighted = masks @ area, masks @ sparse.diags_array(area)
    among = (weighted[rows] @ masks[rows].T).toarray()
    rows = rows[_packed(among > CONFLICT * np.minimum.outer(sizes[rows], sizes[rows]), quality[rows] - threshold)]

    shared = (weighted[rows] @ masks.T).tocoo()
    iou = shared.data / (sizes[rows][shared.row] + sizes[shared.col] - shared.data)
    shared.data = (iou >= NEAR_COPY) * (quality[shared.col] / quality[rows][shared.row]) ** VOTING_POWER
    votes = (shared.tocsr() @ masks).toarray() / shared.sum(1)[:, None]
    boxes = mask_boxes(torch.from_numpy(votes >= 0.5), graph.boxes).numpy().astype(np.int64)
    return Choice(candidates.tile, graph.labels.numpy(), votes, boxes, quality[rows])[boxes[:, 2] > 0]


def _packed(conflicts: Array, gains: Array) -> Array:
    """bool [L]: masks with no `conflicts` [L, L] and a large sum of `gains` [L], which fall."""
    taken, free = np.zeros(len(gains), bool), np.ones(len(gains), bool)
    for index in range(len(gains)):
        if free[index]:
            taken[index] = True
            free &= ~conflicts[index]
    return taken
