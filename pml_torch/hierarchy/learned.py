"""From a scene to its learned sequence of merges and their levels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pml_torch.hierarchy import linkage
from pml_torch.hierarchy.agglomeration import agglomerate
from pml_torch.modeling.representation import Segmenter
from pml_torch.runtime import host
from pml_torch.runtime.jit import Array
from pml_torch.structures.scene import Scene

SMOOTHING_WINDOW = 11
MOST_LOGGED = 20_000


def learned_merges(segmenter: Segmenter, settings: dict[str, Any], scene: Scene) -> tuple[Tensor, Tensor]:
    """As `Scene.merges` and `Scene.levels`, of one image."""
    merges, costs, _ = merge(segmenter, settings, describe(segmenter, scene))
    device = scene.ucm.device
    return host.to_device(merges, device), host.to_device(monotone(costs).astype(np.float32), device)


def describe(segmenter: Segmenter, scene: Scene) -> dict[str, Tensor]:
    """All that `merge` needs of an image."""
    graph, encoding = scene.graph, scene.encoding
    objectness = torch.zeros_like(graph.area) if encoding is None else encoding.objectness.sigmoid()
    return {
        **{name: getattr(graph, name) for name in ("labels", "edges", "length", "area")},
        "vectors": segmenter.representation.pixel_vectors(scene.maps, graph.size),
        "sums": torch.cat([scene.colour, objectness[:, None], scene.direction], 1) * graph.area[:, None],
        "perimeter": graph.border + graph.adjacency.node_sums(graph.length),
        "boundary": torch.cat([graph.strength, scene.apart[:, None]], 1) * graph.length[:, None],
    }


def merge(
    segmenter: Segmenter, settings: dict[str, Any], description: dict[str, Tensor], logged: bool = False
) -> tuple[Array, Array, Array]:
    """The merges [n - 1, 2], their dissimilarities, and if `logged` the rows of `Segments.log`."""
    arrays = {name: host.finite(value).numpy().copy() for name, value in description.items()}
    area, vectors, count = arrays["area"], arrays["vectors"], settings["samples"]
    labels, sizes = arrays["labels"].ravel(), area.astype(np.int64)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    grouped = shuffled[np.argsort(labels[shuffled].astype(np.min_scalar_type(len(area))), kind="stable")]
    segments = linkage.Segments(
        vectors=vectors,
        pixels=grouped.take((sizes.cumsum() - sizes)[:, None] + np.arange(2 * count), mode="clip"),
        drawn=sizes.clip(max=2 * count),
        samples=np.empty((len(area), 2, vectors.shape[1], count + linkage.PARTNERS), np.float32),
        sampled=np.empty(len(area), np.int64),
        **{name: arrays[name] for name in ("sums", "perimeter", "boundary")},
        **{name: host.to_numpy(value) for name, value in segmenter.classifier.named_buffers()},
        filtered=bool(settings["filter"]),
        log=np.empty((MOST_LOGGED * logged, linkage.FEATURES + arrays["boundary"].shape[1]), np.float32),
        logged=np.zeros(1, np.int64),
    )
    reranking = int(settings["rerank_from"]), int(settings["rerank_pairs"])
    merges, costs = agglomerate(arrays["edges"], arrays["length"], area, segments, *reranking)
    return merges, costs, segments.log[: segments.logged[0]]


def monotone(dissimilarities: Array) -> Array:
    """Appendix A: smooth, keep the values that do not fall below an earlier one, and interpolate between them."""
    from scipy.signal import savgol_filter  # slow to import, and proposing does not need it

    values = dissimilarities.clip(0, 1)
    if not len(values):
        return values
    if len(values) >= SMOOTHING_WINDOW:
        values = savgol_filter(values, SMOOTHING_WINDOW, 1).clip(0, 1)
    kept = np.flatnonzero(values >= np.maximum.accumulate(values))
    return np.interp(np.arange(len(values)), kept, values[kept])
