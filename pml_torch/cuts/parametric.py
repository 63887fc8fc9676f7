"""Exact parametric min-cut by divide and conquer on one residual network.

A connected node set is cut at the λ where taking all of it and none of it cost the same. A trivial cut makes that λ
the set's threshold. Otherwise the crossing arcs are saturated, so dropping them leaves independent problems that
inherit the flow.

Most edges are dropped before any such cut, on the guess of `families`. Where the thresholds then contradict a guess,
the two families are joined and solved again, so a wrong guess costs time and never exactness.
"""

import numpy as np
from numpy import uint32 as u32

from pml_torch.cuts import families
from pml_torch.cuts.flow import LEFT, TAKEN, UNSEEN, max_flow
from pml_torch.runtime.jit import Array, Index, inline, kernel

PLACED = LEFT + 1
MOST_REPAIRS = 6  # then every guess is taken back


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
    head, arc = np.empty_like(all_heads), np.empty_like(all_arcs)
    last = np.empty(n, u32)  # p's live slots end here
    residual, cost, excess = np.empty(2 * len(edges)), np.empty(n), np.empty(n)
    order, active, queue = np.empty(n + 1, u32), np.empty(n + 1, u32), np.empty(n + 1, u32)
    level, stack = np.empty(n, u32), np.empty((n + 1, 2), u32)  # the stack holds spans of `order`
    family, unsolved, dropped = np.empty(n, u32), np.empty(n, np.bool_), np.empty(len(edges) + 1, u32)
    tied = np.zeros(n)
    for edge in range(len(edges)):
        tied[edges[edge, 0]] += weights[edge]
        tied[edges[edge, 1]] += weights[edge]

    for seed in range(len(unaries)):
        unary, result = unaries[seed], out[seed]
        for edge in range(len(edges)):
            residual[2 * edge] = residual[2 * edge + 1] = weights[edge]
        for p in range(n):  # a node whose own cost outweighs its edges all through the range is as good as pinned
            never = (unary[p] == np.inf) | (unary[p] + low * slope[p] > tied[p])
            always = (unary[p] == -np.inf) | (unary[p] + high * slope[p] < -tied[p])
            result[p] = -np.inf if never else np.inf if always else 0
        free = 0
        for p in range(n):
            if result[p]:
                continue
            order[free] = p
            free += 1
            end, total = first[p], unary[p]
            for slot in range(first[p], first[p + 1]):
                q, a = all_heads[slot], all_arcs[slot]
                head[end], arc[end] = q, a
                end += u32(result[q] == 0)
                total -= np.sign(result[q]) * residual[a]
            last[p], cost[p] = end, total

        stack[0, 0], stack[0, 1], pending = 0, free, int(free > 0)
        cut_low, cut_high, guesses, repairs = np.isfinite(low), np.isfinite(high), -1, 0
        while pending or guesses > 0:
            if not (cut_low or cut_high) and (guesses < 0 or not pending):
                if guesses < 0:
                    guesses = families.guess(
                        edges, residual, cost, slope, order, stack[:pending], family, unsolved, dropped
                    )
                elif families.repair(
                    edges, residual, result, dropped[:guesses], repairs >= MOST_REPAIRS, family, unsolved
                ):
                    repairs += 1
                else:
                    break
                kept = u32(0)
                for p in range(n):
                    if unsolved[family[p]]:
                        end = first[p]
                        for slot in range(first[p], first[p + 1]):
                            head[end], arc[end] = all_heads[slot], all_arcs[slot]
                            end += u32(family[all_heads[slot]] == family[p])
                        last[p], level[p], result[p], active[kept] = end, UNSEEN, -cost[p] / slope[p], p
                        kept += u32(end > first[p])
                pending = _stack_components(first, last, head, active, kept, queue, level, order, u32(0), stack, 0)
                continue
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
            taken = max_flow(first, last, head, arc, residual, cost, excess, active, count, queue, level)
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
