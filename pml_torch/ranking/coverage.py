"""The order of masks that is expected to find the most objects soonest.

Each candidate stands for an object that may be there, and a mask gains by fitting such objects better than the masks
before it. The gains can only fall, so the greedy order needs few of them computed again.
"""

import numpy as np
import torch
from torch import Tensor

from pml_torch.inference.candidates import mask_areas
from pml_torch.runtime import heap, host
from pml_torch.runtime.jit import Array, kernel

LEAST_IOU = 0.4  # a worse fit earns nothing
SAMPLES = 128  # pixels of the smaller mask, from which an IoU is estimated


def cover(
    groups: list[Tensor], parents: Tensor, area: Tensor, quality: Tensor, limit: int, largest: float
) -> tuple[Tensor, Tensor]:
    """At most `limit` indices into the masks of all `groups`, and their falling scores from 0 to 1.

    Each group is bool [C, n] over superpixels of its own. Those are unions of atoms with `area` [atoms]: `parents`
    [groups, atoms] names each atom's superpixel, or is -1. Masks that are empty or above `largest` are left out.
    """

    def choose(parents: Array, area: Array, quality: Array) -> tuple[Array, Array]:
        most = max(group.shape[1] for group in groups)
        members = np.zeros((len(groups), max(map(len, groups)), most), np.uint8)
        sizes, homes = [], np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        for group, parent in zip(groups, parents):
            own_area = np.bincount(parent + 1, area, group.shape[1] + 1)[1:]
            sizes.append(mask_areas(group, torch.from_numpy(own_area)).numpy())
        size = np.concatenate(sizes)
        order = np.argsort(size, kind="stable")
        order = order[(size[order] > 0) & (size[order] <= largest)]
        ranks = np.full(members.shape[:2], -1)  # of each group's masks in `order`
        for index, group in enumerate(groups):
            own = np.flatnonzero(homes[order] == index)
            ranks[index, : len(own)] = own
            members[index, : len(own), : group.shape[1]] = group.numpy()[order[own] - np.searchsorted(homes, index)]
        atoms = np.argsort(parents, kind="stable")
        first_atom = np.stack([np.searchsorted(own[by], np.arange(most + 1)) for own, by in zip(parents, atoms)])
        holders = np.ascontiguousarray(members.transpose(0, 2, 1))
        pairs = _near_pairs(members, holders, ranks, homes[order], size[order], parents, atoms, first_atom, area)
        rows, gains = _greedy(*_both_ways(*pairs), quality[order], limit)
        return order[rows], np.tanh(gains)

    return host.run(choose, parents, area.double(), quality.float())


@kernel
def _near_pairs(
    members: Array, holders: Array, ranks: Array, homes: Array, sizes: Array,
    parents: Array, atoms: Array, first_atom: Array, area: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """For masks by rising size: mask a's slots are first[a]:first[a + 1], each a larger mask and their fit."""
    count, groups = len(sizes), len(members)
    first, hits = np.zeros(count + 1, np.int64), np.zeros(members.shape[:2], np.uint8)
    other, fit = np.empty(256 * count, np.uint32), np.empty(256 * count, np.float32)
    begin, end = np.zeros(groups, np.uint64), np.zeros(groups, np.uint64)  # each group's masks of a near size
    slot = stop = 0
    for a in range(count):
        while stop < count and sizes[stop] * LEAST_IOU < sizes[a]:
            end[homes[stop]] += 1
            stop += 1
        home, seen, drawn, density = homes[a], 0.0, 0, SAMPLES / sizes[a]
        own = members[home, begin[home]]
        begin[home] += 1
        for p in range(len(own)):
            if not own[p]:
                continue
            for i in range(first_atom[home, p], first_atom[home, p + 1]):
                seen += area[atoms[home, i]]
                due = int(seen * density + 0.5)
                here, drawn = np.uint8(due - drawn), due
                for group in range(groups if here else 0):
                    q = parents[group, atoms[home, i]]
                    if q >= 0:
                        for j in range(begin[group], end[group]):
                            hits[group, j] += np.uint8(here * holders[group, q, j])
        if slot + count > len(other):
            other, fit = np.concatenate((other, other)), np.concatenate((fit, fit))
        for group in range(groups):
            for j in range(begin[group], end[group]):
                if hits[group, j] > SAMPLES * LEAST_IOU:
                    b, shared = ranks[group, j], hits[group, j] * sizes[a] / SAMPLES
                    iou = shared / (sizes[a] + sizes[b] - shared)
                    other[slot], fit[slot] = b, (iou - LEAST_IOU) / (1 - LEAST_IOU)
                    slot += iou > LEAST_IOU
                hits[group, j] = 0
        first[a + 1] = slot
    return first, other, fit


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


@kernel
def _greedy(first: Array, other: Array, fit: Array, quality: Array, limit: int) -> tuple[Array, Array]:
    count = len(quality)
    chance, covered, queue = np.empty(count, np.float32), np.zeros(count, np.float32), heap.empty(count)
    for c in range(count):  # near copies stand for one object, so they share its chance, and the better ones get more
        rivals = 1e-30
        for slot in range(first[c], first[c + 1]):
            rivals += quality[other[slot]] ** 2 * fit[slot]
        chance[c] = np.float64(quality[c]) ** 3 / rivals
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
