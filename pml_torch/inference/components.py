"""From nested cuts to candidate masks (section 7 of the paper)."""

import numpy as np
import torch
from torch import Tensor

from pml_torch.runtime import host
from pml_torch.runtime.jit import Array, find, kernel
from pml_torch.structures.graph import RegionGraph

COMPONENTS = 2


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

    return host.run(extract, graph.adjacency.first, graph.adjacency.neighbour, graph.area, thresholds, pinned)


def nested_cuts(thresholds: Tensor, area: Tensor, area_step: float) -> Tensor:
    """bool [C, n]: one seed's whole cuts, small to large and thinned as in `from_cuts`."""
    levels, order = thresholds.sort(descending=True)
    reached = levels > -torch.inf
    levels = levels[reached]
    return thresholds >= levels[host.run(_lasting_cuts, levels, area[order[reached]], area_step)][:, None]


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
