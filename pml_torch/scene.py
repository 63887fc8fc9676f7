"""What is computed once an image, before any seed."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from kornia.color import rgb_to_lab
from torch import Tensor

from pml_torch import host
from pml_torch.config import ModelConfig
from pml_torch.regions import merging
from pml_torch.regions.graph import RegionGraph
from pml_torch.regions.histograms import colour_histograms, texture_histograms
from pml_torch.regions.superpixels import lab_gradient, superpixels


@dataclass
class Encoding:
    """The region network's reading of a scene."""

    embedding: Tensor  # [n, d]
    direction: Tensor  # [n, D], the backbone's deepest features at unit length
    affinity: Tensor  # [m], the logit of "same object"
    objectness: Tensor  # [n], the logit of "on an object"
    share: Tensor  # [n], the logit of √(superpixel's area / its object's area)


@dataclass
class Scene:
    """An image at its working size as n superpixels with m adjacent pairs."""

    pixels: Tensor  # uint8 [3, H, W]
    graph: RegionGraph
    merges: Tensor  # int64 [n - 1, 2], the UCM's sequence of (kept, absorbed) superpixels
    levels: Tensor  # [n - 1], rising from 0 to 1
    ucm: Tensor  # [m], the level at which each pair's boundary vanishes
    colour: Tensor  # [n, 3], mean Lab
    colour_histogram: Tensor  # [n, bins]
    texture_histogram: Tensor  # [n, bins]
    features: Tensor  # [n, D], pooled from the networks
    encoding: Encoding | None = None

    @classmethod
    def of(
        cls,
        pixels: Tensor,
        edge_maps: Tensor,
        maps: list[tuple[Tensor, int]],
        config: ModelConfig,
        labels: Tensor | None = None,
    ) -> "Scene":
        """`edge_maps` is [2, H, W], `maps` holds (map [C, h, w], stride), and `labels` replaces the superpixels."""
        lab = rgb_to_lab(pixels.contiguous() / 255)
        gradient = lab_gradient(lab)
        if labels is None:
            labels = superpixels(edge_maps, gradient, config.superpixel_area, config.superpixel_level)
        graph = RegionGraph.of(labels, edge_maps)
        merges, levels = host.run(
            merging.merge, graph.edges, graph.length, graph.strength.amax(1), graph.area, 0.0, 1, None
        )
        levels = levels.float().cummax(0).values  # rounding aside, they rise already
        return cls(
            pixels,
            graph,
            merges,
            levels,
            levels[host.run(merging.joining_steps, merges, graph.edges)],
            lab[:, graph.points[..., 1].long(), graph.points[..., 0].long()].mean(2).T,
            colour_histograms(graph, lab),
            texture_histograms(graph, gradient[0]),
            torch.cat([graph.pool(feature_map, stride) for feature_map, stride in maps], 1),
        )

    @property
    def learned(self) -> Encoding:
        assert self.encoding is not None, "the model has no learned cues"
        return self.encoding

    def to(self, device: torch.device) -> "Scene":
        """A copy on `device`, less its encoding."""
        graph = {name: value.to(device) for name, value in self.tensors()["graph"].items()}
        own = {name: value.to(device) for name, value in self.tensors().items() if name != "graph"}
        return Scene(graph=RegionGraph(**graph), **own)

    def tensors(self) -> dict[str, Any]:
        """The scene as plain containers, less its encoding."""
        own = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "encoding"}
        return own | {"graph": {field.name: getattr(self.graph, field.name) for field in fields(self.graph)}}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Any]) -> "Scene":
        tensors = tensors | {"graph": RegionGraph(**tensors["graph"]), "features": tensors["features"].float()}
        return cls(**tensors)
