"""The candidates of a tile that are its objects.

An answer raises the expected F1 if its chance of being right is above some threshold, which training calibrates. So
masks above it are taken, the best first, unless they conflict with one that is taken already.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pml_torch.runtime.jit import Array
from pml_torch.structures.candidates import Candidates
from pml_torch.structures.masks import mask_boxes
from pml_torch.structures.suppression import select
from pml_torch.structures.tile import Tile

CONFLICT = 0.3  # of the smaller mask: two that share more cannot both be objects, and neither becomes a sliver
NEAR_COPY = 0.6  # the IoU above which a mask is dropped for a better one, before all pairs are compared


@dataclass(frozen=True)
class Choice:
    """K objects of a tile, the best first. Those above a higher threshold are the choice at that one."""

    tile: Tile
    superpixels: Array  # int32 [h, w]
    members: Array  # bool [K, n]
    boxes: Array  # int64 [K, 4] in the tile's pixels
    scores: Array  # [K]

    def __getitem__(self, rows: Array) -> "Choice":
        return replace(self, members=self.members[rows], boxes=self.boxes[rows], scores=self.scores[rows])


def choose(candidates: Candidates, threshold: float) -> Choice:
    graph, good = candidates.graph, candidates[candidates.scores.quality > threshold]
    good = good[select(good.members, graph.area, graph.boxes, good.scores.quality, len(good), 0, NEAR_COPY)[0]]
    masks = sparse.csr_array(good.members.numpy()).astype(np.float32)
    shared = (masks @ sparse.diags_array(graph.area.numpy()) @ masks.T).toarray()
    sizes, taken = shared.diagonal(), np.ones(len(good), bool)
    for index in range(len(good)):
        if taken[index]:
            taken[index + 1 :] &= (shared[index] <= CONFLICT * np.minimum(sizes, sizes[index]))[index + 1 :]
    boxes = mask_boxes(good.members, graph.boxes).long()
    columns = (graph.labels, good.members, boxes, good.scores.quality)
    return Choice(candidates.tile, *(column.numpy() for column in columns))[taken]
