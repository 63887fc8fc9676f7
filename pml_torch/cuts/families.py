"""A cheap guess at the edges that some cut crosses. Without them, the graph falls into small families of nodes.

A node's threshold is -cost / slope. At the optimum, an edge joins equal thresholds or is saturated from the higher one
to the lower. A few sweeps that level each edge's two ends find nearly all of the saturated ones.
"""

import numpy as np
from numpy import uint32 as u32

from pml_torch.runtime.jit import Array, find, kernel

SWEEPS, OVERSHOOT = 12, 1.6
STRIDE = 37  # edges that follow one another share nodes, and the processor would wait on each


@kernel
def guess(
    edges: Array, residual: Array, cost: Array, slope: Array, nodes: Array,
    family: Array, unsolved: Array, dropped: Array,
) -> int:  # fmt: skip
    """Move flow among the `nodes`, list the saturated edges in `dropped`, and count them.

    `family` gets each node's root, and `unsolved` marks the roots of the `nodes`.
    """
    free = np.zeros(len(cost), np.bool_)
    for node in nodes:
        free[node] = True
    live = 0
    for offset in range(STRIDE):
        for edge in range(offset, len(edges), STRIDE):
            p, q = u32(edges[edge, 0]), u32(edges[edge, 1])
            dropped[live] = edge
            live += free[p] & free[q] & (p != q)

    inverse = 1 / slope
    height, ends, limits = -cost * inverse, np.empty((live, 2), u32), np.empty((live, 3))
    for i in range(live):
        edge = dropped[i]
        p = ends[i, 0] = edges[edge, 0]
        q = ends[i, 1] = edges[edge, 1]
        limits[i, 0], limits[i, 1] = -residual[2 * edge + 1], residual[2 * edge]
        limits[i, 2] = OVERSHOOT / (inverse[p] + inverse[q])
    flow = _level(ends, limits, height, inverse)

    for node in range(len(cost)):
        family[node], unsolved[node] = node, free[node]
    count = 0
    for i in range(live):
        edge, p, q = dropped[i], ends[i, 0], ends[i, 1]
        residual[2 * edge] -= flow[i]
        residual[2 * edge + 1] += flow[i]
        cost[p] += flow[i]
        cost[q] -= flow[i]
        if (residual[2 * edge + (height[p] < height[q])] == 0) & (height[p] != height[q]):
            dropped[count] = edge
            count += 1
        else:
            family[find(family, p)] = find(family, q)
    _flatten(family)
    return count


@kernel
def repair(
    edges: Array, residual: Array, thresholds: Array, dropped: Array, give_up: bool, family: Array, unsolved: Array
) -> bool:
    """Join the families across each dropped edge that could still carry flow downhill, or on `give_up` across all."""
    unsolved[:] = False
    for edge in dropped:
        p, q = edges[edge, 0], edges[edge, 1]
        if give_up | (thresholds[p] != thresholds[q]) & (residual[2 * edge + (thresholds[p] < thresholds[q])] > 0):
            p, q = find(family, p), find(family, q)
            if p != q:
                family[p], unsolved[q] = q, True
    _flatten(family)
    return bool(unsolved.any())


@kernel
def _level(ends: Array, limits: Array, height: Array, inverse: Array) -> Array:
    """The flow [m] from each edge's first end to its second, within `limits` whatever the heights overflow to."""
    flow = np.zeros(len(ends))
    for _ in range(SWEEPS):
        for i in range(len(ends)):
            p, q = ends[i, 0], ends[i, 1]
            here, there, old = height[p], height[q], flow[i]
            new = old + (here - there) * limits[i, 2]
            new = new if new > limits[i, 0] else limits[i, 0]
            new = flow[i] = new if new < limits[i, 1] else limits[i, 1]
            height[p], height[q] = here - (new - old) * inverse[p], there + (new - old) * inverse[q]
    return flow


@kernel
def _flatten(family: Array) -> None:
    for p in range(len(family)):
        family[p] = find(family, u32(p))
