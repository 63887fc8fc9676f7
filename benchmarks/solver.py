"""The solver against PyMaxflow with Eisner-Severance bisection. Exits with 1 if a target is missed.

python benchmarks/solver.py [cuts.npz]

The file holds `edges{i}`, `weights{i}`, `unary{i}` and `slope{i}`. Without it, graphs come from the sample photos.
"""

import sys
import timeit
from functools import partial

import common
import numpy as np
import torch
from scipy.spatial import Delaunay

import pml_torch
from pml_torch.cuts.reference import min_cut
from pml_torch.energy.seeding import location_seeds
from pml_torch.runtime.files import SAMPLES

TARGETS = {"photos": 120, "smoothed": 6, "two workers": 1.7}


def baseline(edges, weights, unaries, slope):
    """The breakpoints alone, with a new graph for each λ. Returns their number for each seed."""
    counts, everything = [], np.ones(len(slope), bool)
    for unary in unaries:

        def line(y, unary=unary):
            return unary @ y + weights @ (y[edges[:, 0]] != y[edges[:, 1]]), slope @ y

        spans, count = [(line(~everything), line(everything))], 0
        while spans:
            small, big = spans.pop()
            at = (small[0] - big[0]) / (big[1] - small[1])
            best = line(min_cut(edges, weights, unary + at * slope))
            if small[1] < best[1] < big[1]:
                spans += [(small, best), (best, big)]
            else:
                count += 1
        counts.append(count)
    return counts


def ours(graph, workers=1):
    return pml_torch.parametric_min_cut(*map(torch.from_numpy, graph), workers=workers)


def seconds(*functions, rounds=5):
    """Each function's best time, taking turns so that a busy moment does not fall on one alone."""
    return np.min([[timeit.timeit(function, number=1) for function in functions] for _ in range(rounds)], axis=0)


def photo_graphs(archive):
    if archive:
        with np.load(archive) as file:
            for i in range(len(file) // 4):
                yield (
                    file[f"edges{i}"].astype(np.int64),
                    *(file[f"{name}{i}"].astype(float) for name in ("weights", "unary", "slope")),
                )
        return
    model = pml_torch.load("fast", "cpu")
    for path in sorted(SAMPLES.glob("*.jpg")):
        scene = model.prepare(path).scene
        unary = model.networks.energy.unary_features(scene, location_seeds(scene, 10))[
            model.networks.energy.names.index("location")
        ]
        yield (
            scene.graph.edges.numpy(),
            *(part.double().numpy() for part in (scene.graph.length * (1 - scene.ucm) / 20, unary, scene.graph.area)),
        )


def smoothed(edges, weights, unary, slope):
    """Raise the weights until every seed has under 15 breakpoints."""
    while max(len(row.unique()) for row in ours((edges, weights, unary, slope))) >= 15:
        weights = weights * 1.2
    return edges, weights, unary, slope


def planar_graph(nodes):
    random = np.random.default_rng(nodes)
    points, slope = random.random((nodes, 2)), random.uniform(0.5, 1.5, nodes)
    triangles = Delaunay(points).simplices.astype(np.int64)
    edges = np.unique(np.sort(np.r_[triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]), axis=0)
    return edges, random.random(len(edges)) / 10, np.linalg.norm(points - points[:3, None], axis=2) * slope, slope


def compare(name, graphs):
    theirs, own = sum(seconds(partial(baseline, *graph), partial(ours, graph)) for graph in graphs)
    counts = [count for graph in graphs for count in baseline(*graph)]
    each = 1000 / len(counts)
    times = f"{theirs * each:8.2f} ms {own * each:7.3f} ms a seed"
    print(f"{name:24} {np.mean(counts):6.0f} breakpoints {times} {theirs / own:6.1f}×")
    return theirs / own


def main(archive=None):
    photos = list(photo_graphs(archive))
    ratios = {"photos": compare("photo graphs", photos)}
    hard = {"photo graphs, smoothed": [smoothed(*graph) for graph in photos]}
    hard |= {f"{nodes} nodes, smoothed": [smoothed(*planar_graph(nodes))] for nodes in (500, 1500, 5000)}
    ratios["smoothed"] = min(compare(name, graphs) for name, graphs in hard.items())
    # As many seeds as a photo gets.
    full = [(edges, weights, np.resize(unary, (200, len(slope))), slope) for edges, weights, unary, slope in photos]
    one, two = sum(seconds(partial(ours, graph, 1), partial(ours, graph, 2)) for graph in full)
    ratios["two workers"] = one / two
    return any(
        [common.misses(f"the solver's speed-up, {name}", ratios[name], least) for name, least in TARGETS.items()]
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
