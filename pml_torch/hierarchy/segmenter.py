"""From a scene to its learned sequence of merges and their levels."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.hierarchy import linkage
from pml_torch.hierarchy.classifier import PairClassifier
from pml_torch.modeling.representation import Representation
from pml_torch.regions import merging
from pml_torch.runtime import host
from pml_torch.runtime.jit import Array
from pml_torch.structures.scene import Scene

SMOOTHING_WINDOW = 11
MOST_LOGGED = 20_000


class Segmenter(nn.Module):
    def __init__(self, channels: list[int], strides: list[int], settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.representation = Representation(channels, strides)
        self.classifier = PairClassifier(settings["classifier"])

    def forward(self, scene: Scene, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """As `Scene.merges` and `Scene.levels`."""
        merges, costs, _ = self.merge(self.describe(scene, maps))
        device = scene.ucm.device
        return host.to_device(merges, device), host.to_device(monotone(costs), device).float()

    def describe(self, scene: Scene, maps: list[Tensor]) -> dict[str, Tensor]:
        """All that `merge` needs of an image."""
        graph, encoding = scene.graph, scene.encoding
        apart = scene.ucm if encoding is None else torch.sigmoid(-encoding.affinity)
        objectness = torch.zeros_like(graph.area) if encoding is None else encoding.objectness.sigmoid()
        deep = F.normalize(scene.features[:, -maps[-1].shape[1] :], dim=1)
        return {
            **{name: getattr(graph, name) for name in ("labels", "edges", "length", "area")},
            "vectors": self.representation.pixel_vectors(maps, (graph.labels.shape[0], graph.labels.shape[1])),
            "sums": torch.cat([scene.colour, objectness[:, None], deep], 1) * graph.area[:, None],
            "perimeter": graph.border.index_add(0, graph.edges.flatten(), graph.length.repeat_interleave(2)),
            "boundary": torch.cat([graph.strength, apart[:, None]], 1) * graph.length[:, None],
        }

    def merge(self, description: dict[str, Tensor], logged: bool = False) -> tuple[Array, Array, Array]:
        """The merges [n - 1, 2], their dissimilarities, and if `logged` the rows of `Segments.log`."""
        arrays = {name: host.to_numpy(value).copy() for name, value in description.items()}
        area, vectors, count = arrays["area"], arrays["vectors"], self.settings["samples"]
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
            **{name: host.to_numpy(value) for name, value in self.classifier.named_buffers()},
            filtered=bool(self.settings["filter"]),
            rerank_from=int(self.settings["rerank_from"]),
            rerank_pairs=int(self.settings["rerank_pairs"]),
            log=np.empty((MOST_LOGGED * logged, linkage.FEATURES + arrays["boundary"].shape[1]), np.float32),
            logged=np.zeros(1, np.int64),
        )
        merges, costs = merging.merge(arrays["edges"], arrays["length"], arrays["length"], area, 0.0, 1, segments)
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
