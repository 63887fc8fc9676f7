"""The solver's public face: checks, devices and the worker threads."""

import math

import numpy as np
import torch
from torch import Tensor

from pml_torch.cuts import parametric, reference
from pml_torch.errors import InputError
from pml_torch.runtime.host import map_rows, to_device, to_host, to_numpy
from pml_torch.runtime.jit import Array

LAMBDA_RANGE = (-1.0, 0.0)  # of the paper: λ is a reward of at most 1 for a unit of area
SOLVERS = {"numba": parametric.thresholds, "pymaxflow": reference.thresholds}


def parametric_min_cut(
    edges: Tensor,
    weights: Tensor,
    unary: Tensor,
    slope: Tensor,
    lambda_range: tuple[float, float] | None = None,
    workers: int | None = None,
    solver: str = "numba",
) -> Tensor:
    """Minimise Σ (unary + λ·slope)·y + Σ weights·[y_p ≠ y_q] over binary y, for every real λ at once.

    Args:
        edges: node indices [m, 2].
        weights: [m], finite and ≥ 0.
        unary: [n], or [seeds, n] for several problems on one graph. -inf pins a node to 1, and +inf to 0.
        slope: [n], finite and > 0.
        lambda_range: solve only for low ≤ λ ≤ high. Thresholds beyond the range come back as ±inf.
        workers: CPU threads that share the seeds; torch's thread count by default. They release the GIL.
        solver: "numba", or the far slower reference, "pymaxflow".

    Returns:
        float64 thresholds, shaped like `unary` and on its device. `λ < thresholds` is a minimiser.
    """
    if solver not in SOLVERS:
        raise InputError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    low, high = (-math.inf, math.inf) if lambda_range is None else map(float, lambda_range)
    if not (low <= high and low < math.inf and high > -math.inf):
        raise InputError(f"lambda_range must be (low, high) with low ≤ high, not {lambda_range}")
    pairs, capacities, costs, slopes = _checked(edges, weights, unary, slope)
    result = np.empty_like(costs)

    def solve(rows: slice) -> None:
        SOLVERS[solver](pairs, capacities, costs[rows], slopes, low, high, result[rows])
        if lambda_range is not None:  # ties at the ends, so that both solvers answer alike
            part = result[rows]
            part[part <= low] = -np.inf
            part[part > high] = np.inf

    map_rows(solve, len(costs), workers)
    return to_device(result.reshape(unary.shape), unary.device)


def _checked(edges: Tensor, weights: Tensor, unary: Tensor, slope: Tensor) -> tuple[Array, Array, Array, Array]:
    for name, value in {"edges": edges, "weights": weights, "unary": unary, "slope": slope}.items():
        if not isinstance(value, Tensor):
            raise InputError(f"{name} must be a tensor, not {type(value).__name__}")
    if edges.ndim != 2 or edges.shape[1] != 2 or weights.shape != edges.shape[:1]:
        raise InputError(f"edges must be [m, 2] and weights [m], not {list(edges.shape)} and {list(weights.shape)}")
    if unary.ndim not in (1, 2) or slope.shape != unary.shape[-1:]:
        raise InputError(
            f"unary must be [n] or [seeds, n] and slope [n], not {list(unary.shape)} and {list(slope.shape)}"
        )
    if len(edges) and (edges.is_floating_point() or edges.dtype == torch.bool):
        raise InputError(f"edges must hold integer node indices, not {edges.dtype}")
    pairs = to_numpy(edges.long())
    capacities, costs, slopes = (to_numpy(to_host(value).double()) for value in (weights, unary, slope))
    if len(pairs) and not 0 <= pairs.min() <= pairs.max() < len(slopes):
        raise InputError(f"edges must index nodes 0 to {len(slopes) - 1}, but span {pairs.min()} to {pairs.max()}")
    if not ((capacities >= 0) & (capacities < np.inf)).all():
        raise InputError("weights must be finite and not negative or NaN")
    if not ((slopes > 0) & (slopes < np.inf)).all():
        raise InputError("slope must be finite and positive, and not NaN")
    if np.isnan(costs).any():
        raise InputError("unary holds NaN")
    return pairs, capacities, np.atleast_2d(costs), slopes
