"""What is computed once an image, before any seed."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import torch
from kornia.color import rgb_to_lab
from kornia.filters import spatial_gradient
from torch import Tensor

from pml_torch.config import ModelConfig
from pml_torch.regions import merging
from pml_torch.regions.histograms import colour_histograms, texture_histograms
from pml_torch.regions.superpixels import reliefs, superpixels
from pml_torch.runtime import host
from pml_torch.structures.graph import RegionGraph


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
    """An image at its working size as n superpixels with m adjacent pairs; or a batch, as in `RegionGraph`."""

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
    def batches(
        cls,
        pixels: Tensor,
        edge_maps: Tensor,
        maps: list[tuple[Tensor, int]],
        config: ModelConfig,
        workers: int | None,
        labels: Tensor | None = None,
    ) -> Iterator[tuple[list[int], "Scene"]]:
        """For each number of superpixels that occurs, the indices of the images that have it, and their scene.

        `pixels` is [B, 3, H, W], `edge_maps` [B, 2, H, W], and `maps` holds (map [B, C, h, w], stride). `labels` [H, W]
        replaces the superpixels.
        """

        def tessellate(both: Tensor, _: int | None) -> tuple[RegionGraph, Tensor, Tensor, Tensor]:
            edges, relief = both.chunk(2)
            own = (
                superpixels(edges, relief, config.superpixel_area, config.superpixel_level)
                if labels is None
                else labels
            )
            graph = RegionGraph.of(own, edges)
            strength = graph.strength.amax(1)
            merges, levels = host.run(merging.merge, graph.edges, graph.length, strength, graph.area, 0.0, 1, None)
            levels = levels.float().cummax(0).values  # rounding aside, they rise already
            return graph, merges, levels, levels[host.run(merging.joining_steps, merges, graph.edges)]

        lab = rgb_to_lab(pixels.contiguous() / 255)
        gradient, device = spatial_gradient(lab), pixels.device
        found = host.map_images(
            tessellate, host.to_host(torch.cat([edge_maps, reliefs(edge_maps, gradient)], 1)), workers=workers
        )
        for count in sorted({len(graph) for graph, *_ in found}):
            chosen = [index for index, (graph, *_) in enumerate(found) if len(graph) == count]
            rows = slice(None) if len(chosen) == len(found) else chosen
            graphs, *hierarchy = zip(*(found[index] for index in chosen))
            graph = RegionGraph.stack(list(graphs), device)
            tall_pixels, tall_lab, tall_gradient = (
                planes[rows].transpose(0, 1).flatten(1, 2) for planes in (pixels, lab, gradient[:, 0])
            )
            top = torch.arange(len(graph), device=device)[:, None] // count * graph.size[0]
            merges, levels, ucm = (host.to_device(torch.cat(column), device) for column in hierarchy)
            scene = cls(
                tall_pixels,
                graph,
                merges,
                levels,
                ucm,
                tall_lab[:, graph.points[..., 1].long() + top, graph.points[..., 0].long()].mean(2).T,
                colour_histograms(graph, tall_lab),
                texture_histograms(graph, tall_gradient),
                torch.cat([graph.pool(feature_map[rows], stride) for feature_map, stride in maps], 1),
            )
            yield chosen, scene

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
