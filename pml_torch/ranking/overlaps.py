"""Which masks nearly coincide, and how well: a sparse table, without comparing all pairs pixel by pixel.

Two masks can only fit if their sizes are near, so masks are taken by rising size and each meets a sliding window of
larger ones. Their intersection is estimated from evenly spaced pixels of the smaller: for each such pixel, one row of
`holders` says at once which of the window's masks hold it.
"""

from typing import NamedTuple

import numpy as np

from pml_torch.runtime.jit import Array, Index, inline, kernel

LEAST_IOU = 0.4  # a worse fit earns nothing
SAMPLES = 128  # pixels of the smaller mask, from which an IoU is estimated


class Fits(NamedTuple):
    """Mask a's slots are first[a]:first[a + 1]."""

    first: Array
    other: Array  # of each slot, the other mask
    fit: Array  # and their IoU, rescaled from [LEAST_IOU, 1] to [0, 1]


class _Groups(NamedTuple):
    """G groups of masks, padded to C masks over n superpixels. Within a group, masks are in order of size."""

    members: Array  # uint8 [G, C, n]
    holders: Array  # uint8 [G, n, C], the same transposed
    ranks: Array  # [G, C], each mask's place among all
    parents: Array  # [G, atoms], each atom's superpixel, or -1
    atoms: Array  # [G, atoms], sorted by their superpixel
    first_atom: Array  # [G, n + 1], where each superpixel's begin


def near_copies(groups: list[Array], parents: Array, area: Array, order: Array, sizes: Array) -> Fits:
    """The fits among the masks that `order` picks from all the `groups`, numbered by their place in it.

    `sizes` are those masks' areas, and must rise. The other arguments are as for `coverage.cover`.
    """
    home = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    most = max(group.shape[1] for group in groups)
    members = np.zeros((len(groups), max(map(len, groups)), most), np.uint8)
    ranks = np.full(members.shape[:2], -1)
    for index, group in enumerate(groups):
        own = np.flatnonzero(home[order] == index)
        ranks[index, : len(own)] = own
        members[index, : len(own), : group.shape[1]] = group[order[own] - np.searchsorted(home, index)]
    atoms = np.argsort(parents, kind="stable")
    first_atom = np.stack([np.searchsorted(own[by], np.arange(most + 1)) for own, by in zip(parents, atoms)])
    packed = _Groups(members, np.ascontiguousarray(members.transpose(0, 2, 1)), ranks, parents, atoms, first_atom)
    return Fits(*_both_ways(*_with_larger(packed, home[order], sizes, area)))


@kernel
def _with_larger(groups: _Groups, homes: Array, sizes: Array, area: Array) -> tuple[Array, Array, Array]:
    """The `Fits` of each mask with those after it. `homes` names each mask's group."""
    count, hits = len(sizes), np.zeros(groups.ranks.shape, np.uint8)
    first, other, fit = (
        np.zeros(count + 1, np.int64),
        np.empty(256 * count, np.uint32),
        np.empty(256 * count, np.float32),
    )
    begin, end = np.zeros(len(hits), np.uint64), np.zeros(len(hits), np.uint64)  # each group's part of the window
    slot = stop = 0
    for a in range(count):
        while stop < count and sizes[stop] * LEAST_IOU < sizes[a]:
            end[homes[stop]] += 1
            stop += 1
        own = groups.members[homes[a], begin[homes[a]]]
        begin[homes[a]] += 1
        _count_hits(groups, homes[a], own, area, SAMPLES / sizes[a], begin, end, hits)
        if slot + count > len(other):
            other, fit = np.concatenate((other, other)), np.concatenate((fit, fit))
        for group in range(len(hits)):
            for j in range(begin[group], end[group]):
                if hits[group, j] > SAMPLES * LEAST_IOU:
                    b, shared = groups.ranks[group, j], hits[group, j] * sizes[a] / SAMPLES
                    iou = shared / (sizes[a] + sizes[b] - shared)
                    other[slot], fit[slot] = b, (iou - LEAST_IOU) / (1 - LEAST_IOU)
                    slot += iou > LEAST_IOU
                hits[group, j] = 0
        first[a + 1] = slot
    return first, other, fit


@inline
def _count_hits(
    groups: _Groups, home: Index, own: Array, area: Array, density: float, begin: Array, end: Array, hits: Array
) -> None:
    """Draw `density` samples a pixel from the mask `own`, and count those that each mask of the window holds."""
    _, holders, _, parents, atoms, first_atom = groups
    seen, drawn = 0.0, 0
    for p in range(len(own)):
        if not own[p]:
            continue
        for i in range(first_atom[home, p], first_atom[home, p + 1]):
            seen += area[atoms[home, i]]
            due = int(seen * density + 0.5)
            here, drawn = np.uint8(due - drawn), due
            for group in range(len(hits) if here else 0):
                q = parents[group, atoms[home, i]]
                if q >= 0:
                    for j in range(begin[group], end[group]):
                        hits[group, j] += np.uint8(here * holders[group, q, j])


@kernel
def _both_ways(first: Array, other: Array, fit: Array) -> tuple[Array, Array, Array]:
    """The same layout with the smaller masks too, and each mask itself."""
    starts = np.zeros_like(first)
    starts[1:] = np.diff(first) + 1
    for slot in range(first[-1]):
        starts[other[slot] + 1] += 1
    starts = np.cumsum(starts)
    free, others, fits = starts.copy(), np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)
    for a in range(len(first) - 1):
        own = free[a]
        others[own], fits[own] = a, 1
        for slot in range(first[a], first[a + 1]):
            b, own = other[slot], own + 1
            others[own], fits[own], others[free[b]], fits[free[b]] = b, fit[slot], a, fit[slot]
            free[b] += 1
    return starts.astype(np.uint32), others, fits
