"""From nested cuts to candidate masks (section 7 of the paper). A mask is a row of superpixel memberships."""

import numpy as np
import torch
from torch import Tensor

from pml_torch.runtime import host
from pml_torch.runtime.jit import Array, find, kernel
from pml_torch.structures.graph import RegionGraph

COMPONENTS = 2
LARGEST_SHARE = 0.98  # of the image: anything larger is an artefact of a large |λ|


def from_cuts(
    graph: RegionGraph, thresholds: Tensor, pinned: Tensor, area_step: float, whole: bool, workers: int | None = None
) -> Tensor:
    """bool [C, n]: the top two connected components of the cuts, and with `whole` the cuts themselves.

    Of the cuts of one seed whose areas lie within a factor 1 + `area_step`, only the one that lasts over the longest
    range of λ is used. Components that hold a `pinned` [S, n] superpixel come before larger ones.
    """

    def extract(first: Array, neighbour: Array, area: Array, thresholds: Array, pinned: Array) -> Array:
        def some(rows: slice) -> Array:
            return _components(first, neighbour, area, thresholds[rows], pinned[rows], area_step, whole)

        return np.concatenate(host.map_rows(some, len(thresholds), workers))

    return host.run(extract, *graph.neighbours[:2], graph.area, thresholds, pinned)


def nested_cuts(thresholds: Tensor, area: Tensor, area_step: float) -> Tensor:
    """bool [C, n]: one seed's whole cuts, small to large and thinned as in `from_cuts`."""
    levels, order = thresholds.sort(descending=True)
    reached = levels > -torch.inf
    levels = levels[reached]
    return thresholds >= levels[host.run(_lasting_cuts, levels, area[order[reached]], area_step)][:, None]


def distinct(members: Tensor, area: Tensor, largest_share: float = LARGEST_SHARE) -> Tensor:
    """The indices of the masks that are not empty, near-whole or a repeat of an earlier one."""

    def pick(members: Array, area: Array) -> Array:
        packed = np.packbits(members, axis=1)
        first = np.sort(np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True)[1])
        sizes = _areas(members, area)[first]
        return first[(sizes > 0) & (sizes <= largest_share * area.sum(dtype=np.float64))]

    return host.run(pick, members, area.float())


def mask_areas(members: Tensor, area: Tensor) -> Tensor:
    """float64 [C]."""
    return host.run(_areas, members, area.float())


def mask_boxes(members: Tensor, boxes: Tensor) -> Tensor:
    """[C, 4] from the superpixels' `boxes` [n, 4]; zeros for an empty mask."""
    return host.run(_boxes, members, boxes.float())


def boundary_sums(members: Tensor, graph: RegionGraph, values: Tensor, workers: int | None = None) -> Tensor:
    """[C, k]: the sums of `values` [m, k] over the edges that leave each mask."""

    def total(members: Array, first: Array, neighbour: Array, values: Array) -> Array:
        parts = host.map_rows(
            lambda rows: _boundary_sums(members[rows], first, neighbour, values), len(members), workers
        )
        return np.concatenate(parts)

    first, neighbour, edge = graph.neighbours
    return host.run(total, members, first, neighbour, values[edge])


def touching(members: Tensor, labels: Tensor) -> Tensor:
    """bool [C]: which masks hold any of `labels`."""
    return members[:, torch.unique(labels).long()].any(1)


@kernel
def _lasting_cuts(levels: Array, areas: Array, area_step: float) -> Array:
    """For superpixels in order of falling threshold, mark the last one of each cut that is used."""
    used = np.zeros(len(levels), np.bool_)
    total, bound, best, longest = 0.0, 0.0, -1, 0.0
    for i in range(len(levels)):
        total += areas[i]
        if i + 1 < len(levels) and levels[i] == levels[i + 1]:
            continue
        life = levels[i] - levels[i + 1] if i + 1 < len(levels) else np.inf
        if total > bound:
            bound = total * (1 + area_step)
        elif life > longest:
            used[best] = False
        else:
            continue
        used[i], best, longest = True, i, life
    return used


@kernel
def _components(
    first: Array, neighbour: Array, area: Array, thresholds: Array, pinned: Array, area_step: float, whole: bool
) -> Array:
    n = len(area)
    found, count = np.zeros((64, n), np.bool_), 0
    parent, size, emitted, roots = np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty(n, np.int64)
    bonus = 2.0 * area.sum()
    for seed in range(len(thresholds)):
        order = np.flatnonzero(thresholds[seed] > -np.inf)
        order = order[np.argsort(-thresholds[seed][order], kind="mergesort")]
        used = _lasting_cuts(thresholds[seed][order], area[order], area_step)
        parent[:], live = -1, 0
        for i in range(len(order)):
            p = order[i]
            parent[p], size[p], emitted[p], roots[live] = p, area[p] + bonus * pinned[seed, p], 0, p
            live += 1
            for slot in range(first[p], first[p + 1]):
                if parent[neighbour[slot]] >= 0:
                    own, other = find(parent, p), find(parent, neighbour[slot])
                    if own != other:
                        parent[own], size[other] = other, size[other] + size[own]
            if not used[i]:
                continue
            previous, live = live, 0
            for j in range(previous):
                roots[live] = roots[j]
                live += parent[roots[j]] == roots[j]
            if count + COMPONENTS + 1 > len(found):
                found = np.concatenate((found, np.zeros_like(found)))
            for j in range(min(COMPONENTS, live)):
                for k in range(j + 1, live):
                    if size[roots[k]] > size[roots[j]]:
                        roots[j], roots[k] = roots[k], roots[j]
                root = roots[j]
                if size[root] % bonus > emitted[root] * (1 + area_step / 2):
                    emitted[root] = size[root] % bonus
                    for k in range(i + 1):
                        found[count, order[k]] = find(parent, order[k]) == root
                    count += 1
            if whole and live > 1:
                for k in range(i + 1):
                    found[count, order[k]] = True
                count += 1
    return found[:count]


@kernel
def _areas(members: Array, area: Array) -> Array:
    result, pixels = np.empty(len(members)), area.astype(np.int32)
    for row in range(len(members)):
        total = 0
        for p in range(len(area)):
            total += members[row, p] * pixels[p]
        result[row] = total
    return result


@kernel
def _boxes(members: Array, boxes: Array) -> Array:
    # As maxima of products of integers, which vectorise: the near sides are measured back from `far`.
    far, sides = np.int32(boxes.max() if len(boxes) else 0), np.empty((4, len(boxes)), np.int32)
    for p in range(len(boxes)):
        for k in range(4):
            sides[k, p] = (boxes[p, k] if k >= 2 else far - boxes[p, k]) * (boxes[p, 2] > 0)
    result = np.zeros((len(members), 4), np.float32)
    for row in range(len(members)):
        for k in range(4):
            most = np.int32(0)
            for p in range(len(boxes)):
                most = max(most, np.int32(members[row, p] * sides[k, p]))
            result[row, k] = most if k >= 2 or most == 0 else far - most
    return result


@kernel
def _boundary_sums(members: Array, first: Array, neighbour: Array, values: Array) -> Array:
    result = np.zeros((len(members), values.shape[1]), np.float32)
    for row in range(len(members)):
        for p in range(members.shape[1]):
            if members[row, p]:
                for slot in range(first[p], first[p + 1]):
                    if not members[row, neighbour[slot]]:
                        for k in range(values.shape[1]):
                            result[row, k] += values[slot, k]
    return result
