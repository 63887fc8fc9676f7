"""Exact parametric min-cut by divide and conquer on one residual network.

A connected node set is cut at the λ where taking all of it and none of it cost the same. A trivial cut makes that λ
the set's threshold. Otherwise the crossing arcs are saturated, so dropping them leaves independent problems that
inherit the flow.

Indices are unsigned, which spares Numba the check for negative ones.
"""

import numpy as np
from numpy import uint32 as u32

from pml_torch.jit import Array, Index, inline, kernel

# A node's `level` is its distance in a search, or one of these.
UNSEEN = 0xFFFFFFF0
TAKEN = UNSEEN + 1
LEFT = UNSEEN + 2
PLACED = UNSEEN + 3
ALTERNATING_WAVES = 1000


@kernel
def adjacency(edges: Array, nodes: int) -> tuple[Array, Array, Array]:
    """Node p's slots are first[p]:first[p + 1]. A slot has a head and an arc: edge e's are 2e and 2e + 1."""
    first = np.zeros(nodes + 1, u32)
    for edge in range(len(edges)):
        first[edges[edge, 0] + 1] += 1
        first[edges[edge, 1] + 1] += 1
    for p in range(nodes):
        first[p + 1] += first[p]
    free = first.copy()
    head, arc = np.empty(2 * len(edges), u32), np.empty(2 * len(edges), u32)
    for edge in range(len(edges)):
        for side in range(2):
            p = edges[edge, side]
            head[free[p]], arc[free[p]] = edges[edge, 1 - side], 2 * edge + side
            free[p] += 1
    return first, head, arc


@kernel
def thresholds(edges: Array, weights: Array, unaries: Array, slope: Array, low: float, high: float, out: Array) -> None:
    """Fill `out` [seeds, n]. Nodes taken all through [low, high] get +inf, and those never taken -inf."""
    n = len(slope)
    first, all_heads, all_arcs = adjacency(edges, n)
    head, arc, last = (
        np.empty_like(all_heads),
        np.empty_like(all_arcs),
        np.empty(n, u32),
    )  # p's live slots end at last[p]
    residual, cost, excess = np.empty(2 * len(edges)), np.empty(n), np.empty(n)
    order, active, queue = np.empty(n + 1, u32), np.empty(n + 1, u32), np.empty(n + 1, u32)
    level, stack = np.empty(n, u32), np.empty((n + 1, 2), u32)  # the stack holds spans of `order`

    for seed in range(len(unaries)):
        unary, result = unaries[seed], out[seed]
        for edge in range(len(edges)):
            residual[2 * edge] = residual[2 * edge + 1] = weights[edge]
        free = 0
        for p in range(n):
            cost[p], result[p] = unary[p], -unary[p]
            if np.isinf(unary[p]):
                continue
            order[free] = p
            free += 1
            end = first[p]
            for slot in range(first[p], first[p + 1]):
                q, a = all_heads[slot], all_arcs[slot]
                if np.isinf(unary[q]):
                    cost[p] += np.sign(unary[q]) * residual[a]
                else:
                    head[end], arc[end] = q, a
                    end += u32(1)
            last[p] = end

        stack[0, 0], stack[0, 1], pending = 0, free, int(free > 0)
        cut_low, cut_high = np.isfinite(low), np.isfinite(high)
        while pending:
            pending -= 1
            start, stop = stack[pending, 0], stack[pending, 1]
            # The ends of the range are cut first, and each settles one whole side.
            if cut_low:
                at, settled, cut_low = low, LEFT, False
            elif cut_high:
                at, settled, cut_high = high, TAKEN, False
            else:
                total_cost = total_slope = 0.0
                for i in range(start, stop):
                    total_cost += cost[order[i]]
                    total_slope += slope[order[i]]
                at, settled = -total_cost / total_slope, PLACED
            count = u32(stop - start)
            for i in range(count):
                p = order[start + i]
                active[i], excess[p] = p, -cost[p] - at * slope[p]
            taken = _max_flow(first, last, head, arc, residual, cost, excess, active, count, queue, level)
            if settled == PLACED and (taken == 0 or taken == count):
                for i in range(start, stop):
                    result[order[i]] = at
                continue

            kept = u32(0)
            for i in range(start, stop):
                p = order[i]
                side = level[p]
                if side == settled:
                    result[p] = np.inf if side == TAKEN else -np.inf
                    continue
                end = first[p]
                for slot in range(first[p], last[p]):
                    q = head[slot]
                    head[end], arc[end] = q, arc[slot]
                    end += u32(level[q] == side)
                last[p] = end
                if end == first[p] and not cut_high:
                    result[p] = -cost[p] / slope[p]
                else:
                    active[kept] = p
                    kept += u32(1)
            if cut_high:
                for i in range(kept):
                    order[i] = active[i]
                stack[0, 0], stack[0, 1], pending = 0, kept, int(kept > 0)
            else:
                pending = _stack_components(first, last, head, active, kept, queue, level, order, start, stack, pending)


@inline
def _stack_components(
    first: Array, last: Array, head: Array, nodes: Array, count: Index, queue: Array, level: Array,
    order: Array, end: Index, stack: Array, pending: int,
) -> int:  # fmt: skip
    """Lay the connected components of `nodes` into `order` from `end` on, and stack their spans."""
    for i in range(count):
        p = nodes[i]
        if level[p] == PLACED:
            continue
        begin = cursor = end
        queue[end], level[p] = p, PLACED
        end += u32(1)
        while cursor < end:
            p = order[cursor] = queue[cursor]
            cursor += u32(1)
            for slot in range(first[p], last[p]):
                q = queue[end] = head[slot]
                end += u32(level[q] != PLACED)
                level[q] = PLACED
        stack[pending, 0], stack[pending, 1] = begin, end
        pending += 1
    return pending


@inline
def _max_flow(
    first: Array, last: Array, head: Array, arc: Array, residual: Array, cost: Array, excess: Array,
    active: Array, count: Index, queue: Array, level: Array,
) -> Index:  # fmt: skip
    """Route excess to deficits, mark each active node TAKEN or LEFT, and count the taken.

    A wave searches breadth-first from the deficits, settles the nodes that cannot reach one, and sweeps excess down
    the levels. The next wave does the mirror image, which gathers scattered small loads into a few large ones. One
    direction alone is push-relabel with exact labels, so a run that stops alternating is sure to end.
    """
    taken: Index = 0
    waves, sign, flip = 0, 1.0, u32(0)
    while True:
        roots = u32(0)
        sources = 0
        for i in range(count):
            p = queue[roots] = active[i]
            is_root = sign * excess[p] < 0
            sources += sign * excess[p] > 0
            level[p] = 0 if is_root else UNSEEN
            roots += u32(is_root)
        if roots == 0 or sources == 0:
            side = TAKEN if (roots == 0) == (sign > 0) else LEFT
            for i in range(count):
                level[active[i]] = side
            return taken + (count if side == TAKEN else 0)
        cursor, end = u32(0), roots
        while cursor < end:
            p = queue[cursor]
            cursor += u32(1)
            farther = u32(level[p] + u32(1))
            for slot in range(first[p], last[p]):
                q = queue[end] = head[slot]
                found = (level[q] == UNSEEN) & (residual[arc[slot] ^ flip ^ u32(1)] > 0)
                level[q] = farther if found else level[q]
                end += u32(found)
        if end < count:
            side = TAKEN if sign > 0 else LEFT
            taken += count - end if sign > 0 else 0
            for i in range(count):
                p = active[i]
                level[p] = side if level[p] == UNSEEN else level[p]
        while cursor > roots:
            cursor -= u32(1)
            p = queue[cursor]
            load = sign * excess[p]
            if load <= 0:
                continue
            nearer = u32(level[p] - u32(1))
            for slot in range(first[p], last[p]):
                q, a = head[slot], arc[slot] ^ flip
                if level[q] == nearer:
                    amount = min(load, residual[a])
                    residual[a] -= amount
                    residual[a ^ u32(1)] += amount
                    excess[q] += sign * amount
                    cost[q] -= sign * amount
                    cost[p] += sign * amount
                    load -= amount
                    if load == 0:
                        break
            excess[p] = sign * load
        count = end
        active, queue = queue, active
        waves += 1
        if waves < ALTERNATING_WAVES:
            sign, flip = -sign, flip ^ u32(1)
