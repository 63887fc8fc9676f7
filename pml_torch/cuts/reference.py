"""The reference solver: PyMaxflow at one λ at a time, with Eisner-Severance bisection."""

import numpy as np

from pml_torch.errors import InputError
from pml_torch.runtime.jit import Array


def min_cut(edges: Array, weights: Array, cost: Array) -> Array:
    """The labelling bool [n] that minimises cost·y + Σ weights·[y_p ≠ y_q]."""
    try:
        import maxflow
    except ImportError as error:
        raise InputError("the reference solver needs the `reference` extra: pip install PyMaxflow") from error
    graph = maxflow.Graph[float](len(cost), len(edges))
    nodes = graph.add_nodes(len(cost))
    if len(edges):
        graph.add_edges(edges[:, 0], edges[:, 1], weights, weights)
    graph.add_grid_tedges(nodes, np.maximum(cost, 0), np.maximum(-cost, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def thresholds(edges: Array, weights: Array, unaries: Array, slope: Array, low: float, high: float, out: Array) -> None:
    """The arguments of `parametric.thresholds`. It solves for every λ, and leaves the range to its caller."""
    proper = edges[:, 0] != edges[:, 1]
    for unary, result in zip(unaries, out):
        result[:] = -unary
        free = np.isfinite(unary)
        if free.any():
            result[free] = _bisect(*_without_pins(edges[proper], weights[proper], unary), slope[free])


def _without_pins(edges: Array, weights: Array, unary: Array) -> tuple[Array, Array, Array]:
    free = np.isfinite(unary)
    pull = np.where(free, 0, np.sign(unary))
    folded = unary + np.bincount(edges.ravel(), (weights[:, None] * pull[edges[:, ::-1]]).ravel(), len(unary))
    inner = free[edges].all(axis=1)
    return (np.cumsum(free) - 1)[edges[inner]], weights[inner], folded[free]


def _bisect(edges: Array, weights: Array, unary: Array, slope: Array) -> Array:
    def cut_cost(y: Array) -> float:
        return weights @ (y[edges[:, 0]] != y[edges[:, 1]])

    result, everything = np.empty(len(unary)), np.ones(len(unary), bool)
    spans = [(~everything, 0.0, everything, 0.0)]  # nested minimisers, each with the cost of its cut
    while spans:
        small, small_cut, big, big_cut = spans.pop()
        between = big & ~small
        at = (small_cut - big_cut - unary @ between) / (slope @ between)
        best = small | (min_cut(edges, weights, unary + at * slope) & big)
        if np.count_nonzero(small) < np.count_nonzero(best) < np.count_nonzero(big):
            best_cut = cut_cost(best)
            spans += [(small, small_cut, best, best_cut), (best, best_cut, big, big_cut)]
        else:
            result[between] = at
    return result
