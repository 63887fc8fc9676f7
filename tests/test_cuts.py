import itertools

import numpy as np
import pytest
import torch

from pml_torch import InputError, parametric_min_cut
from pml_torch.cuts.reference import min_cut

SOLVERS = ["numba", "pymaxflow"]


def problem(seed, n, ties=False, scale=1.0):
    """Sparse enough to be disconnected at times, with loops, repeated edges and zero weights."""
    random = np.random.default_rng(seed)
    m = int(random.integers(0, 3 * n))
    if ties:
        values = random.integers(0, 3, m), random.integers(-2, 3, n), random.integers(1, 3, n)
    else:
        values = random.random(m) * (random.random(m) > 0.2), random.normal(size=n), random.uniform(0.1, 2, n)
    weights, unary, slope = (torch.tensor(value, dtype=torch.float64) for value in values)
    return torch.tensor(random.integers(0, n, (m, 2))), weights * scale, unary * scale, slope


def energy(y, edges, weights, cost):
    return y.double() @ cost + (y[..., edges[:, 0]] != y[..., edges[:, 1]]).double() @ weights


def probes(thresholds, scale=1.0):
    points = thresholds[thresholds.isfinite()].unique()
    return torch.cat([points, points - 1e-4 * scale, points + 1e-4 * scale, torch.linspace(-9, 9, 7).double() * scale])


def labellings(n):
    return torch.tensor(list(itertools.product([False, True], repeat=n)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("ties", [False, True])
def test_matches_brute_force(solver, scale, ties):
    for seed in range(45):
        edges, weights, unary, slope = problem(seed, 1 + seed % 9, ties, scale)
        thresholds, every = parametric_min_cut(edges, weights, unary, slope, solver=solver), labellings(len(unary))
        for at in probes(thresholds, scale):
            cost = unary + at * slope
            assert (
                energy(at < thresholds, edges, weights, cost)
                <= energy(every, edges, weights, cost).min() + 1e-11 * scale
            )


@pytest.mark.parametrize("solver", SOLVERS)
def test_pins_and_ranges_match_brute_force(solver):
    every = labellings(8)
    allowed = every[every[:, 0] & ~every[:, 1]]
    for seed, span in itertools.product(range(25), [None, (-0.5, 0.5), (0, 0), (-np.inf, 0), (0, np.inf)]):
        edges, weights, unary, slope = problem(seed, 8, ties=seed % 2)
        pinned = torch.cat([torch.tensor([-np.inf, np.inf]), unary[2:]])
        thresholds = parametric_min_cut(edges, weights, pinned, slope, span, solver=solver)
        assert thresholds[:2].tolist() == [np.inf, -np.inf]
        for at in probes(thresholds).clamp(*span or (-99, 99)):
            cost = unary + at * slope
            assert energy(at < thresholds, edges, weights, cost) <= energy(allowed, edges, weights, cost).min() + 1e-11


@pytest.mark.parametrize("smoothing", [0.1, 1, 10])
def test_large_graphs_match_pymaxflow(smoothing):
    for seed in range(4):
        edges, weights, unary, slope = problem(seed, 400)
        arguments = edges, weights * smoothing, unary, slope
        thresholds = parametric_min_cut(*arguments)
        assert torch.allclose(thresholds, parametric_min_cut(*arguments, solver="pymaxflow"), rtol=0, atol=1e-9)
        proper = edges[:, 0] != edges[:, 1]
        direct = min_cut(edges[proper].numpy(), arguments[1][proper].numpy(), (unary + 0.1 * slope).numpy())
        assert np.array_equal(thresholds > 0.1, direct)


@pytest.mark.parametrize("width", [1, 2, 30])
@pytest.mark.parametrize("span", [None, (-0.2, 0.3)])
def test_long_graphs_with_uneven_slopes_match_pymaxflow(width, span):
    """Flow spreads slowly here, so the first guess at the saturated edges is often wrong."""
    grid = torch.arange(900).view(-1, width)
    edges = torch.cat([torch.stack([own[:-1].flatten(), own[1:].flatten()], 1) for own in (grid, grid.T)])
    for seed in range(6):
        random = np.random.default_rng(seed)
        weights, slope = (torch.tensor(10 ** random.uniform(-2, 1.5, count)) for count in (len(edges), 900))
        arguments = edges, weights * 2**seed, torch.tensor(random.normal(size=900)) * slope, slope, span
        expected = parametric_min_cut(*arguments, solver="pymaxflow")
        assert torch.allclose(parametric_min_cut(*arguments), expected, rtol=0, atol=1e-9)


def test_mixed_scales_keep_small_values_exact():
    unary = torch.tensor([1e9, 1e-9, 3e-9], dtype=torch.float64)
    thresholds = parametric_min_cut(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0.0, 1e9]), unary, torch.ones(3))
    assert thresholds.tolist() == pytest.approx([-1e9, -2e-9, -2e-9], rel=1e-12, abs=0)


def test_seeds_and_workers_change_nothing():
    edges, weights, _, slope = problem(1, 60)
    unary = torch.randn(11, 60, generator=torch.Generator().manual_seed(0))
    alone = torch.stack([parametric_min_cut(edges, weights, row, slope) for row in unary])
    assert alone.dtype == torch.float64
    for workers in (1, 3):
        assert parametric_min_cut(edges.int(), weights, unary, slope, workers=workers).equal(alone)
    assert parametric_min_cut(edges, weights, unary[:0], slope).shape == (0, 60)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("weights", [-1.0], "negative"),
        ("weights", [np.nan], "NaN"),
        ("unary", [np.nan, 0], "NaN"),
        ("slope", [0.0, 1], "positive"),
        ("slope", [1.0], r"slope \[n\]"),
        ("edges", [[0, 2]], "index nodes 0 to 1"),
        ("edges", [[-1, 1]], "index nodes 0 to 1"),
        ("edges", [[0.0, 1]], "integer"),
    ],
)
def test_bad_input_is_named(name, value, message):
    arguments = {"edges": [[0, 1]], "weights": [1.0], "unary": [0.0, 1], "slope": [1.0, 1], name: value}
    with pytest.raises(InputError, match=message):
        parametric_min_cut(**{key: torch.tensor(value) for key, value in arguments.items()})
