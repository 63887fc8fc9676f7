"""The order of masks that is expected to find the most objects soonest.

Each candidate stands for an object that may be there, and a mask gains by fitting such objects better than the masks
before it. The gains can only fall, so the greedy order needs few of them computed again.
"""

import numpy as np
import torch
from torch import Tensor

from pml_torch.ranking.overlaps import Fits, near_copies
from pml_torch.runtime import heap, host
from pml_torch.runtime.jit import Array, kernel
from pml_torch.structures.masks import mask_areas


def cover(
    groups: list[Tensor], parents: Tensor, area: Tensor, quality: Tensor, limit: int, largest: float
) -> tuple[Tensor, Tensor]:
    """At most `limit` indices into the masks of all `groups`, and their falling scores from 0 to 1.

    Each group is bool [C, n] over superpixels of its own. Those are unions of atoms with `area` [atoms]: `parents`
    [groups, atoms] names each atom's superpixel, or is -1. Masks that are empty or above `largest` are left out.
    """

    def choose(parents: Array, area: Array, quality: Array) -> tuple[Array, Array]:
        own_areas = (np.bincount(own + 1, area, group.shape[1] + 1)[1:] for group, own in zip(groups, parents))
        size = np.concatenate([mask_areas(group, torch.from_numpy(own)) for group, own in zip(groups, own_areas)])
        order = np.argsort(size, kind="stable")
        order = order[(size[order] > 0) & (size[order] <= largest)]
        fits = near_copies([group.numpy() for group in groups], parents, area, order, size[order].astype(np.float64))
        rows, gains = _greedy(fits, _chances(fits, quality[order]), limit)
        return order[rows], np.tanh(gains)

    return host.run(choose, parents, area.double(), quality.float())


@kernel
def _chances(fits: Fits, quality: Array) -> Array:
    """That each mask is an object. Near copies stand for one, so they share its chance, and the better get more."""
    first, other, fit = fits
    chance = np.empty(len(quality), np.float32)
    for c in range(len(quality)):
        rivals = 1e-30
        for slot in range(first[c], first[c + 1]):
            rivals += quality[other[slot]] ** 2 * fit[slot]
        chance[c] = np.float64(quality[c]) ** 3 / rivals
    return chance


@kernel
def _greedy(fits: Fits, chance: Array, limit: int) -> tuple[Array, Array]:
    """The queue holds an upper bound on each gain. A mask is taken when its true gain reaches its bound."""
    (first, other, fit), count = fits, len(chance)
    covered, queue = np.zeros(count, np.float32), heap.empty(count)  # each object's best fit so far
    for c in range(count):
        heap.push(queue, -np.inf, c)
    taken, gains, total = np.empty(count, np.int64), np.empty(count, np.float32), 0
    while queue[0] and total < limit:
        (key, c), gain = heap.pop(queue), np.float32(0)
        for slot in range(first[c], first[c + 1]):
            gain += chance[other[slot]] * max(fit[slot] - covered[other[slot]], np.float32(0))
        if gain < -key:
            heap.push(queue, -gain, c)
        elif gain > 0:
            taken[total], gains[total], total = c, gain, total + 1
            for slot in range(first[c], first[c + 1]):
                covered[other[slot]] = max(covered[other[slot]], fit[slot])
    return taken[:total], gains[:total]
