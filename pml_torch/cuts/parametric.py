"""Exact parametric min-cut (equations 12 to 14) by divide and conquer on one residual network.

The minimisers nest, so one threshold a node describes them all: the λ below which it is taken. For each seed:

1. Nodes whose own cost outweighs their edges all through the range of λ are fixed.
2. A cut at each end of the range fixes those that are never taken, and those that always are.
3. `families` guesses which edges some cut crosses. Without those, the rest falls into small sets.
4. Each set is divided until its nodes share one threshold.
5. Where the thresholds contradict a guess, the two families are joined and divided again. So a wrong guess costs time,
   and never exactness.
"""

import numpy as np
from numpy import uint32 as u32

from pml_torch.cuts import families
from pml_torch.cuts.flow import max_flow
from pml_torch.cuts.network import LEFT, TAKEN, UNSEEN, Network, Sets, allocate, drop_crossing_arcs, stack_components
from pml_torch.runtime.jit import Array, Index, inline, kernel

MOST_REPAIRS = 6  # then every guess is taken back


@kernel
def thresholds(edges: Array, weights: Array, unaries: Array, slope: Array, low: float, high: float, out: Array) -> None:
    """Fill `out` [seeds, n]. Nodes taken all through [low, high] get +inf, and those never taken -inf."""
    network, sets = allocate(edges, len(slope))
    family, unsolved = np.empty(len(slope), u32), np.empty(len(slope), np.bool_)
    dropped, tied = np.empty(len(edges) + 1, u32), np.zeros(len(slope))
    for edge in range(len(edges)):
        tied[edges[edge, 0]] += weights[edge]
        tied[edges[edge, 1]] += weights[edge]

    for seed in range(len(unaries)):
        result = out[seed]
        for edge in range(len(edges)):
            network.residual[2 * edge] = network.residual[2 * edge + 1] = weights[edge]
        free = _fix_certain(network, sets, unaries[seed], slope, tied, low, high, result)
        for at, settled in ((low, LEFT), (high, TAKEN)):
            if free and np.isfinite(at):
                free = _fix_side(network, sets, free, slope, at, settled, result)
        if not free:
            continue
        guesses = families.guess(
            edges, network.residual, network.cost, slope, sets.order[:free], family, unsolved, dropped
        )
        for repairs in range(MOST_REPAIRS + 2):
            _divide(network, sets, _stack_families(network, sets, family, unsolved, slope, result), slope, result)
            if not families.repair(
                edges, network.residual, result, dropped[:guesses], repairs >= MOST_REPAIRS, family, unsolved
            ):
                break


@inline
def _fix_certain(
    network: Network, sets: Sets, unary: Array, slope: Array, tied: Array, low: float, high: float, result: Array
) -> int:
    """Step 1, where `tied` sums each node's edges. The other nodes go into the order, and their count is returned."""
    for p in range(len(unary)):
        never = (unary[p] == np.inf) | (unary[p] + low * slope[p] > tied[p])
        always = (unary[p] == -np.inf) | (unary[p] + high * slope[p] < -tied[p])
        result[p] = -np.inf if never else np.inf if always else 0
    free = 0
    for p in range(len(unary)):
        if result[p]:
            continue
        sets.order[free] = p
        free += 1
        end, total = network.first[p], unary[p]
        for slot in range(network.first[p], network.first[p + 1]):
            q, arc = network.all_heads[slot], network.all_arcs[slot]
            network.head[end], network.arc[end] = q, arc
            end += u32(result[q] == 0)
            total -= np.sign(result[q]) * network.residual[arc]  # an edge to a fixed node is part of the unary
        network.last[p], network.cost[p] = end, total
    return free


@kernel
def _fix_side(network: Network, sets: Sets, free: int, slope: Array, at: float, settled: int, result: Array) -> int:
    """Step 2: cut the `free` nodes at λ = `at`, fix the `settled` side, and count those that stay in the order."""
    _cut(network, sets, u32(0), u32(free), slope, at)
    kept = 0
    for i in range(free):
        p = sets.order[i]
        if sets.level[p] == settled:
            result[p] = np.inf if settled == TAKEN else -np.inf
        else:
            drop_crossing_arcs(network, sets.level, p)
            sets.order[kept] = p
            kept += 1
    return kept


@inline
def _stack_families(network: Network, sets: Sets, family: Array, unsolved: Array, slope: Array, result: Array) -> int:
    """Make each `unsolved` family a set, and count them. A node that is alone has its threshold at once."""
    kept = u32(0)
    for p in range(len(family)):
        if unsolved[family[p]]:
            end = network.first[p]
            for slot in range(network.first[p], network.first[p + 1]):
                network.head[end], network.arc[end] = network.all_heads[slot], network.all_arcs[slot]
                end += u32(family[network.all_heads[slot]] == family[p])
            network.last[p], sets.level[p], sets.active[kept] = end, UNSEEN, p
            result[p] = -network.cost[p] / slope[p]
            kept += u32(end > network.first[p])
    return stack_components(network, sets, kept, u32(0), 0)


@kernel
def _divide(network: Network, sets: Sets, pending: int, slope: Array, result: Array) -> None:
    """Step 4: cut each set at the λ where taking all of it and none of it cost the same.

    A trivial cut makes that λ the set's threshold. Otherwise the crossing arcs are saturated, so dropping them leaves
    independent problems that inherit the flow.
    """
    order, cost = sets.order, network.cost
    while pending:
        pending -= 1
        start, stop = sets.spans[pending, 0], sets.spans[pending, 1]
        total_cost = total_slope = 0.0
        for i in range(start, stop):
            total_cost += cost[order[i]]
            total_slope += slope[order[i]]
        at = -total_cost / total_slope
        taken = _cut(network, sets, start, u32(stop - start), slope, at)
        if taken == 0 or taken == stop - start:
            for i in range(start, stop):
                result[order[i]] = at
            continue
        kept = u32(0)
        for i in range(start, stop):
            p = sets.active[kept] = order[i]
            if drop_crossing_arcs(network, sets.level, p):
                kept += u32(1)
            else:
                result[p] = -cost[p] / slope[p]
        pending = stack_components(network, sets, kept, start, pending)


@inline
def _cut(network: Network, sets: Sets, start: Index, count: Index, slope: Array, at: float) -> Index:
    """Mark each node of a span of the order TAKEN or LEFT at λ = `at`, and count the taken."""
    for i in range(count):
        p = sets.order[start + i]
        sets.active[i], sets.excess[p] = p, -network.cost[p] - at * slope[p]
    return max_flow(network, sets, count)
