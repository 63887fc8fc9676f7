"""Isolation Forest (Liu, Ting and Zhou), compiled because every merge needs a new one."""

import numpy as np

from pml_torch.runtime.jit import Array, inline, kernel

TREES, TREE_SHARE = 10, 0.25


@inline
def _mean_depth(points: int) -> float:
    """Of a random tree of this many points, grown until each is alone."""
    if points <= 2:
        return max(points - 1.0, 0.0)
    return 2 * (np.log(points - 1.0) + np.euler_gamma) - 2 * (points - 1.0) / points


@kernel
def anomaly_scores(points: Array, trees: int) -> Array:
    """[k] from 0 to 1 for `points` [k, d]; outliers score over ½. It draws on Numba's generator."""
    count, size = len(points), max(2, int(TREE_SHARE * len(points)))
    limit = int(np.ceil(np.log2(size)))
    depths, order = np.zeros(count), np.arange(count)
    # Node i has children 2i and 2i + 1, and holds order[first[i]:last[i]]. Every walk takes `limit` steps: a leaf
    # passes its points on to the left, and its depth with them.
    first, last = np.empty(2 << limit, np.int64), np.empty(2 << limit, np.int64)
    axis, split, depth = np.zeros(1 << limit, np.int64), np.empty(1 << limit, np.float32), np.empty(2 << limit)
    nodes = np.empty(count, np.int64)
    for _ in range(trees):
        for i in range(size):
            j = i + int(np.random.random() * (count - i))
            order[i], order[j] = order[j], order[i]
        first[1], last[1], depth[1] = 0, size, 0
        for node in range(1, 1 << limit):
            middle, split[node] = last[node], np.inf
            if last[node] - first[node] > 1:
                along = axis[node] = int(np.random.random() * points.shape[1])
                low, high = np.inf, -np.inf
                for i in range(first[node], last[node]):
                    low, high = min(low, points[order[i], along]), max(high, points[order[i], along])
                if low < high:
                    middle, split[node] = first[node], low + np.random.random() * (high - low)
                    for i in range(first[node], last[node]):
                        order[i], order[middle] = order[middle], order[i]
                        middle += points[order[middle], along] <= split[node]
            left, right = 2 * node, 2 * node + 1
            first[left], last[left], first[right], last[right] = first[node], middle, middle, last[node]
            depth[left] = depth[right] = depth[node] + (split[node] < np.inf)
        for leaf in range(1 << limit, 2 << limit):
            depth[leaf] += _mean_depth(last[leaf] - first[leaf])
        nodes[:] = 1
        for _ in range(limit):
            for i in range(count):
                nodes[i] = 2 * nodes[i] + (points[i, axis[nodes[i]]] > split[nodes[i]])
        for i in range(count):
            depths[i] += depth[nodes[i]]
    for i in range(count):
        depths[i] = 2 ** (-depths[i] / (trees * _mean_depth(size)))
    return depths
