"""Shortest paths over a scene's graph, where crossing an object's outline costs about 1."""

import numpy as np
import torch
from torch import Tensor

from pml_torch.runtime import heap, host
from pml_torch.runtime.jit import Array, kernel
from pml_torch.structures.graph import RegionGraph
from pml_torch.structures.scene import Scene

STEP_COST = 0.02  # of crossing any boundary, so that distance also grows inside an object
HORIZON = 4.0  # searches stop at this distance, which is about four object outlines


def distances(scene: Scene, sources: Tensor, workers: int | None = None) -> Tensor:
    """[2, S, n]: the distance from the nearest of `sources` bool [S, n], and the dearest step on that path."""

    def search(part: RegionGraph, cost: Tensor, sources: Tensor, workers: int | None) -> Array:
        _, first, neighbour, edge = part.adjacency
        arrays = [tensor.numpy() for tensor in (first, neighbour, cost[edge])]
        parts = host.map_rows(lambda rows: _distances(*arrays, sources.numpy()[rows]), len(sources), workers)
        return np.concatenate(parts, axis=1)

    graph = scene.graph
    found = host.map_images(search, graph.parts, _costs(scene), graph.split_nodes(sources), workers=workers)
    return host.to_device(np.concatenate(found, axis=2), sources.device)


def farthest_points(scene: Scene, weight: Tensor, count: int, reach: float, workers: int | None = None) -> Tensor:
    """int64 [images, count]: each has the largest `weight` × distance, up to `reach`, from those before it."""

    def pick(part: RegionGraph, cost: Tensor, weight: Tensor, _: int | None) -> Tensor:
        first, neighbour, edge = part.adjacency[1:]
        return host.run(
            _farthest_points, first, neighbour, cost[edge], host.finite(weight), min(count, len(part)), reach
        )

    graph = scene.graph
    found = host.map_images(pick, graph.parts, _costs(scene), graph.split_nodes(weight), workers=workers)
    return host.to_device(torch.stack(found), weight.device)


def _costs(scene: Scene) -> list[Tensor]:
    return list(map(host.finite, scene.graph.split_pairs(STEP_COST + scene.apart)))


@kernel
def _spread(first: Array, neighbour: Array, cost: Array, sources: Array, distance: Array, dearest: Array) -> None:
    """Dijkstra's search, lowering `distance` in place."""
    queue = heap.empty(len(sources) + len(neighbour))
    for p in sources:
        distance[p] = dearest[p] = 0
        heap.push(queue, 0, p)
    while queue[0]:
        so_far, p = heap.pop(queue)
        if so_far > distance[p]:
            continue
        for slot in range(first[p], first[p + 1]):
            q, further = neighbour[slot], so_far + cost[slot]
            if further < distance[q]:
                distance[q], dearest[q] = further, max(dearest[p], cost[slot])
                heap.push(queue, further, q)


@kernel
def _distances(first: Array, neighbour: Array, cost: Array, sources: Array) -> Array:
    result = np.ones((2, sources.shape[0], sources.shape[1]), np.float32)
    result[0] = HORIZON
    for row in range(len(sources)):
        _spread(first, neighbour, cost, np.flatnonzero(sources[row]), result[0, row], result[1, row])
    return result


@kernel
def _farthest_points(first: Array, neighbour: Array, cost: Array, weight: Array, count: int, reach: float) -> Array:
    distance, dearest = np.full(len(weight), reach, np.float32), np.zeros(len(weight), np.float32)
    chosen = np.empty(count, np.int64)
    for i in range(count):
        chosen[i] = np.argmax(weight * distance)
        _spread(first, neighbour, cost, chosen[i : i + 1], distance, dearest)
    return chosen
