"""Greedy merging of adjacent regions by the strength of their boundary, and what a sequence of merges implies."""

import numpy as np

from pml_torch.regions.contraction import begin, contract, enqueue, is_current
from pml_torch.runtime import heap
from pml_torch.runtime.jit import Array, find, kernel


@kernel
def merge(
    edges: Array, length: Array, strength: Array, area: Array, size_power: float, keep: int
) -> tuple[Array, Array]:
    """Merge the cheapest adjacent pair until `keep` regions remain.

    A pair costs the mean strength of its boundary times its smaller area to the `size_power`. With power 0 the costs
    never fall, so they are the levels of an ultrametric contour map.

    Returns the merges [k, 2] as (kept, absorbed) regions, and their costs [k].
    """
    graph, queue = begin(edges, length, area), heap.empty(2 * len(edges))  # an edge is queued again as another goes
    ends, lengths = graph.ends, graph.lengths
    totals, size_factor = strength * lengths, graph.areas**size_power

    def cost(edge: int) -> np.float32:
        smaller = min(size_factor[ends[2 * edge]], size_factor[ends[2 * edge + 1]])
        return np.float32(totals[edge] / lengths[edge] * smaller)

    for edge in range(len(edges)):
        enqueue(graph, queue, edge, cost(edge))
    merges, costs, count = np.empty((len(area), 2), np.int64), np.empty(len(area)), 0
    while queue[0] and len(area) - count > keep:
        key, edge = heap.pop(queue)
        if not is_current(graph, key, edge):
            continue
        if cost(edge) > key:  # costs that rose are refreshed only when they surface
            enqueue(graph, queue, edge, cost(edge))
            continue
        kept = ends[2 * edge]
        merges[count, 0], merges[count, 1], costs[count] = kept, ends[2 * edge + 1], key
        count += 1
        shared = contract(graph, edge)
        size_factor[kept] = graph.areas[kept] ** size_power
        for i in range(shared):
            twin = graph.doubled[i, 0]
            totals[twin] += totals[graph.doubled[i, 1]]
            if cost(twin) < graph.queued[twin]:
                enqueue(graph, queue, twin, cost(twin))
    return merges[:count], costs[:count]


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
