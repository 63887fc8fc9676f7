"""Greedy merging of adjacent regions, and what a sequence of merges implies."""

import numpy as np

from pml_torch.hierarchy import linkage
from pml_torch.hierarchy.linkage import Segments
from pml_torch.runtime import heap
from pml_torch.runtime.jit import Array, find, kernel


@kernel
def merge(
    edges: Array, length: Array, strength: Array, area: Array, size_power: float, keep: int, learned: Segments | None
) -> tuple[Array, Array]:
    """Merge the cheapest adjacent pair until `keep` regions remain.

    A pair costs the mean strength of its boundary times its smaller area to the `size_power`. With power 0 the costs
    never fall, so they are the levels of an ultrametric contour map. With `learned` segments, a pair costs their
    dissimilarity instead, and the last merges are re-ranked.

    Returns the merges [k, 2] as (kept, absorbed) regions, and their costs [k].
    """
    n = len(area)
    ends, lengths, totals = edges.ravel().copy(), length.astype(np.float64), strength * length.astype(np.float64)
    areas = area.astype(np.float64)
    size_factor = areas**size_power
    # Half-edge h belongs to region ends[h] and faces ends[h ^ 1]; each region's form a linked list.
    newest, older = np.full(n, -1), np.empty(len(ends), np.int64)
    for half in range(len(ends)):
        older[half], newest[ends[half]] = newest[ends[half]], half
    facing = np.full(n, -1)

    def cost(edge: int) -> np.float32:
        a, b = ends[2 * edge], ends[2 * edge + 1]
        if learned is not None:
            return np.float32(linkage.dissimilarity(learned, a, b, edge, lengths[edge], areas))
        return np.float32(totals[edge] / lengths[edge] * min(size_factor[a], size_factor[b]))

    if learned is not None:
        linkage.start(learned)
    queued = np.empty(len(edges), np.float32)  # the key of each edge's valid entry in the queue
    queue = heap.empty(3 * len(edges))
    for edge in range(len(edges)):
        queued[edge] = cost(edge)
        heap.push(queue, queued[edge], edge)
    merges, costs, count = np.empty((n, 2), np.int64), np.empty(n), 0
    while queue[0] and n - count > keep:
        if queue[0] + len(edges) >= len(queue):  # a merge queues each edge once at most
            queue = np.concatenate((queue, queue))
        key, edge = heap.pop(queue)
        if lengths[edge] == 0 or key != queued[edge]:
            continue
        if learned is not None:
            if n - count <= learned.rerank_from:
                edge = _reranked(learned, edge, queue, queued, ends, lengths, areas)
        elif cost(edge) > key:  # costs that rose are refreshed only when they surface
            queued[edge] = cost(edge)
            heap.push(queue, queued[edge], edge)
            continue
        kept, absorbed = ends[2 * edge], ends[2 * edge + 1]
        merges[count, 0], merges[count, 1], costs[count] = kept, absorbed, queued[edge]
        count += 1
        if learned is not None:
            linkage.join(learned, kept, absorbed, lengths[edge], areas)
        lengths[edge] = 0
        areas[kept] += areas[absorbed]
        size_factor[kept] = areas[kept] ** size_power

        joined = -1
        for region in (kept, absorbed):
            following = newest[region]
            while following >= 0:
                half, following = following, older[following]
                own, twin = half // 2, facing[ends[half ^ 1]]
                if lengths[own] == 0:
                    continue
                if twin < 0:
                    ends[half], facing[ends[half ^ 1]] = kept, own
                    older[half], joined = joined, half
                    continue
                totals[twin] += totals[own]
                lengths[twin] += lengths[own]
                lengths[own] = 0
                if learned is not None:
                    linkage.join_boundaries(learned, twin, own)
                elif cost(twin) < queued[twin]:
                    queued[twin] = cost(twin)
                    heap.push(queue, queued[twin], twin)
        newest[kept] = joined
        while joined >= 0:
            if learned is not None:  # every pair of the new segment may have changed either way
                queued[joined // 2] = cost(joined // 2)
                heap.push(queue, queued[joined // 2], joined // 2)
            facing[ends[joined ^ 1]], joined = -1, older[joined]
    return merges[:count], costs[:count]


@kernel
def _reranked(
    learned: Segments, cheapest: int, queue: Array, queued: Array, ends: Array, lengths: Array, areas: Array
) -> int:
    """Of the few cheapest pairs, the one that is best once its silhouette counts too. The others stay queued."""
    shortlist = [cheapest]
    while queue[0] and len(shortlist) < learned.rerank_pairs:
        key, edge = heap.pop(queue)
        if lengths[edge] > 0 and key == queued[edge] and edge not in shortlist:
            shortlist.append(edge)
    best, highest = cheapest, -np.inf
    for edge in shortlist:
        a, b, around = ends[2 * edge], ends[2 * edge + 1], np.zeros(len(areas), np.bool_)
        for half in range(len(ends)):
            if lengths[half // 2] > 0 and half // 2 != edge and (ends[half] == a or ends[half] == b):
                around[ends[half ^ 1]] = True
        merit = linkage.SILHOUETTE_WEIGHT * linkage.silhouette(learned, a, b, around, areas) - queued[edge]
        if merit > highest:
            best, highest = edge, merit
        heap.push(queue, queued[edge], edge)
    return best


@kernel
def groups(merges: Array, n: int) -> Array:
    """int32 [n]: each region's group after the merges, numbered from 0 in order of first appearance."""
    parent = np.arange(n)
    for step in range(len(merges)):
        parent[merges[step, 1]] = merges[step, 0]
    number, result, count = np.full(n, -1, np.int32), np.empty(n, np.int32), 0
    for p in range(n):
        root = find(parent, p)
        if number[root] < 0:
            number[root] = count
            count += 1
        result[p] = number[root]
    return result


@kernel
def joining_steps(merges: Array, pairs: Array) -> Array:
    """For each pair [k, 2] of different regions, the index of the merge that joins them. `merges` must join all."""
    parent, when = np.arange(len(merges) + 1), np.full(len(merges) + 1, len(merges))
    for step in range(len(merges)):
        parent[merges[step, 1]], when[merges[step, 1]] = merges[step, 0], step
    steps = np.zeros(len(pairs), np.int64)
    for i in range(len(pairs)):
        p, q = pairs[i, 0], pairs[i, 1]
        while p != q:
            if when[p] > when[q]:
                p, q = q, p
            steps[i], p = when[p], parent[p]
    return steps


@kernel
def merged_regions(merges: Array) -> Array:
    """bool [k, k + 1]: the region that each merge makes."""
    members = np.zeros((len(merges), len(merges) + 1), np.bool_)
    made_by = np.full(len(merges) + 1, -1)
    for step in range(len(merges)):
        for region in merges[step]:
            members[step, region] = True
            if made_by[region] >= 0:
                for p in range(members.shape[1]):
                    members[step, p] |= members[made_by[region], p]
        made_by[merges[step, 0]] = step
    return members
