"""Greedy merging by the learned dissimilarity, with the last merges re-ranked by their silhouette."""

import numpy as np

from pml_torch.hierarchy import linkage
from pml_torch.hierarchy.linkage import Segments
from pml_torch.regions.contraction import Contraction, begin, contract, enqueue, is_current
from pml_torch.runtime import heap
from pml_torch.runtime.jit import Array, kernel

SILHOUETTE_WEIGHT = 0.5


@kernel
def agglomerate(
    edges: Array, length: Array, area: Array, segments: Segments, rerank_from: int, rerank_pairs: int
) -> tuple[Array, Array]:
    """All the merges [n - 1, 2] as (kept, absorbed) regions, and their dissimilarities."""
    graph, queue = begin(edges, length, area), heap.empty(3 * len(edges))
    ends, lengths, areas = graph.ends, graph.lengths, graph.areas

    def cost(edge: int) -> np.float32:
        return np.float32(
            linkage.dissimilarity(segments, ends[2 * edge], ends[2 * edge + 1], edge, lengths[edge], areas)
        )

    linkage.start(segments)
    for edge in range(len(edges)):
        enqueue(graph, queue, edge, cost(edge))
    merges, costs, count = np.empty((len(area), 2), np.int64), np.empty(len(area)), 0
    while queue[0] and len(area) - count > 1:
        if queue[0] + len(edges) >= len(queue):  # a merge queues each edge once at most
            queue = np.concatenate((queue, queue))
        key, edge = heap.pop(queue)
        if not is_current(graph, key, edge):
            continue
        if len(area) - count <= rerank_from:
            edge = _reranked(graph, segments, queue, edge, rerank_pairs)
        kept, absorbed = ends[2 * edge], ends[2 * edge + 1]
        merges[count, 0], merges[count, 1], costs[count] = kept, absorbed, graph.queued[edge]
        count += 1
        linkage.join(segments, kept, absorbed, lengths[edge], areas)
        for i in range(contract(graph, edge)):
            linkage.join_boundaries(segments, graph.doubled[i, 0], graph.doubled[i, 1])
        half = graph.newest[kept]
        while half >= 0:  # every pair of the new segment may have changed either way
            enqueue(graph, queue, half // 2, cost(half // 2))
            half = graph.older[half]
    return merges[:count], costs[:count]


@kernel
def _reranked(graph: Contraction, segments: Segments, queue: Array, cheapest: int, pairs: int) -> int:
    """Of the cheapest few `pairs`, the one that is best once its silhouette counts too. The others stay queued."""
    shortlist, ends = [cheapest], graph.ends
    while queue[0] and len(shortlist) < pairs:
        key, edge = heap.pop(queue)
        if is_current(graph, key, edge) and edge not in shortlist:
            shortlist.append(edge)
    best, highest = cheapest, -np.inf
    for edge in shortlist:
        a, b, around = ends[2 * edge], ends[2 * edge + 1], np.zeros(len(graph.areas), np.bool_)
        for half in range(len(ends)):
            if graph.lengths[half // 2] > 0 and half // 2 != edge and (ends[half] == a or ends[half] == b):
                around[ends[half ^ 1]] = True
        merit = SILHOUETTE_WEIGHT * linkage.silhouette(segments, a, b, around, graph.areas) - graph.queued[edge]
        if merit > highest:
            best, highest = edge, merit
        heap.push(queue, graph.queued[edge], edge)
    return best
