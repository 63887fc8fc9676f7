"""The residual network that all the cuts of one problem share, and the sets of nodes that are still to be cut."""

from typing import NamedTuple

import numpy as np
from numpy import uint32 as u32

from pml_torch.runtime.jit import Array, Index, inline, kernel

# A node's `level` is its distance in a search, or one of these.
UNSEEN = 0xFFFFFFF0
TAKEN = UNSEEN + 1
LEFT = UNSEEN + 2
PLACED = UNSEEN + 3


class Network(NamedTuple):
    """n nodes and m edges. Node p's slots are first[p]:first[p + 1], and each has a head and an arc.

    Edge e's arcs are 2e and 2e + 1. Indices are unsigned, which spares Numba the check for negative ones.
    """

    first: Array  # [n + 1]
    all_heads: Array  # [2m]
    all_arcs: Array  # [2m]
    last: Array  # [n]: the slots that still join p to its own set are first[p]:last[p] of `head` and `arc`
    head: Array
    arc: Array
    residual: Array  # [2m], what each arc can still carry
    cost: Array  # [n], the unary plus the flow that has left the node


class Sets(NamedTuple):
    """A stack of disjoint node sets, and the scratch arrays [n] of searches over them."""

    order: Array  # each set is a span of this
    spans: Array  # [n + 1, 2], start and stop
    active: Array  # the nodes in hand
    queue: Array
    level: Array
    excess: Array


@kernel
def allocate(edges: Array, n: int) -> tuple[Network, Sets]:
    first = np.zeros(n + 1, u32)
    for edge in range(len(edges)):
        first[edges[edge, 0] + 1] += 1
        first[edges[edge, 1] + 1] += 1
    for p in range(n):
        first[p + 1] += first[p]
    free = first.copy()
    head, arc = np.empty(2 * len(edges), u32), np.empty(2 * len(edges), u32)
    for edge in range(len(edges)):
        for side in range(2):
            p = edges[edge, side]
            head[free[p]], arc[free[p]] = edges[edge, 1 - side], 2 * edge + side
            free[p] += 1
    network = Network(first, head, arc, np.empty(n, u32), head.copy(), arc.copy(), np.empty(len(arc)), np.empty(n))
    order, active, queue = np.empty(n + 1, u32), np.empty(n + 1, u32), np.empty(n + 1, u32)
    return network, Sets(order, np.empty((n + 1, 2), u32), active, queue, np.empty(n, u32), np.empty(n))


@inline
def drop_crossing_arcs(network: Network, level: Array, p: Index) -> Index:
    """After a cut, keep p's slots to its own side. Returns whether any is left."""
    head, arc, end, side = network.head, network.arc, network.first[p], level[p]
    for slot in range(network.first[p], network.last[p]):
        q = head[slot]
        head[end], arc[end] = q, arc[slot]
        end += u32(level[q] == side)
    network.last[p] = end
    return end > network.first[p]


@inline
def stack_components(network: Network, sets: Sets, count: Index, end: Index, pending: int) -> int:
    """Lay the connected components of the first `count` active nodes into the order from `end` on.

    Their spans go on top of the `pending` ones, and the new number of those is returned.
    """
    first, last, head, queue, level = network.first, network.last, network.head, sets.queue, sets.level
    for i in range(count):
        p = sets.active[i]
        if level[p] == PLACED:
            continue
        begin = cursor = end
        queue[end], level[p] = p, PLACED
        end += u32(1)
        while cursor < end:
            p = sets.order[cursor] = queue[cursor]
            cursor += u32(1)
            for slot in range(first[p], last[p]):
                q = queue[end] = head[slot]
                end += u32(level[q] != PLACED)
                level[q] = PLACED
        sets.spans[pending, 0], sets.spans[pending, 1] = begin, end
        pending += 1
    return pending
