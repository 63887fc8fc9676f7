"""The objects of all tiles on one label map, where each pixel has one owner."""

import numpy as np
from skimage.measure import label as pieces

from pml_torch.inference.drawing import Patch
from pml_torch.runtime.jit import Array
from pml_torch.structures.tile import Size

MOST_SHARED = 0.4  # of either object; with more, the weaker is another tile's view of the same one, or a sliver
SPECK = 0.1  # of an object's largest piece
PINHOLE = 0.02  # of its area


def paint(patches: list[Patch], canvas: Size) -> tuple[Array, Array]:
    """int32 labels from 1, the best object first, and their scores. A contested pixel goes to the surer claim."""
    labels, claims = np.zeros(canvas, np.int32), np.zeros(canvas, np.uint8)
    painted, spare = list[Patch](), np.zeros(len(patches) + 1)  # the pixels that each can still lose
    for patch in sorted(patches, key=lambda patch: -patch.score):
        own, held, inside = labels[patch.window], claims[patch.window], patch.claim > 0
        area, under = np.count_nonzero(inside), own[inside]
        rivals, shared = np.unique(under[under > 0], return_counts=True)
        if shared.sum() >= MOST_SHARED * area or (shared > spare[rivals]).any():
            continue
        won = patch.claim > held
        np.subtract.at(spare, own[won & (own > 0)], 1)
        painted.append(patch)
        own[won], held[won], spare[len(painted)] = len(painted), patch.claim[won], MOST_SHARED * area
    for label, patch in enumerate(painted, 1):
        _tidy(labels[patch.window], label)
    return labels, np.array([patch.score for patch in painted], np.float32)


def _tidy(labels: Array, label: int) -> None:
    """Take one object's specks away, and fill its pinholes."""
    inside = labels == label
    piece = pieces(np.pad(inside, 1).view(np.uint8), background=2, connectivity=1)  # 1 is what surrounds it
    if piece.max() == 2:
        return
    sizes, piece = np.bincount(piece.ravel()), piece[1:-1, 1:-1]
    size = sizes[piece]
    labels[(labels == 0) & (piece > 1) & (size < PINHOLE * inside.sum())] = label
    labels[inside & (size < SPECK * size[inside].max())] = 0
