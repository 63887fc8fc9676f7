"""The adjacency graph of a label map, and a batch of them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.regions import measures
from pml_torch.regions.adjacency import Adjacency
from pml_torch.runtime import host
from pml_torch.runtime.jit import Array


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """n regions and the m pairs of them that touch. Lengths and areas are in pixels."""

    labels: Tensor  # int32 [H, W]
    edges: Tensor  # int64 [m, 2]
    length: Tensor  # [m]
    strength: Tensor  # [m, channels], each contour map's mean along the shared boundary
    area: Tensor  # [n]
    boxes: Tensor  # [n, 4] x1 y1 x2 y2, with the far sides exclusive
    centre: Tensor  # [n, 2] x y
    border: Tensor  # [n], length along the image's frame
    points: Tensor  # [n, POINTS, 2] x y

    @staticmethod
    def of(labels: Tensor, contours: Tensor) -> "RegionGraph":
        """`labels` [H, W] must use every value from 0 to n - 1; `contours` is [channels, H, W]."""
        return RegionGraph(labels, *host.run(_describe, labels, contours))

    def __len__(self) -> int:
        return len(self.area)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(RegionGraph)}

    @cached_property
    def adjacency(self) -> Adjacency:
        return Adjacency.of(self.edges, len(self))

    def paint_edges(self, values: Tensor) -> Tensor:
        """[H, W]: each pair's value [m] on the pixels above or to the left of its boundary, and 0 elsewhere."""
        keys, order = (self.edges[:, 0] * len(self) + self.edges[:, 1]).sort()
        labels, picture = self.labels.long(), values.new_zeros(self.labels.shape)
        for own, other, target in (
            (labels[:-1], labels[1:], picture[:-1]),
            (labels[:, :-1], labels[:, 1:], picture[:, :-1]),
        ):
            apart = own != other
            wanted = (torch.minimum(own, other) * len(self) + torch.maximum(own, other))[apart]
            target[apart] = torch.maximum(target[apart], values[order[torch.searchsorted(keys, wanted)]])
        return picture


@dataclass(frozen=True, eq=False)
class GraphBatch(RegionGraph):
    """The disjoint union, on a device, of the graphs of B images with equal size and equally many regions.

    Their label maps lie one below another, and the regions are numbered on from image to image. Coordinates stay each
    image's own.
    """

    parts: tuple[RegionGraph, ...]  # each image's own graph, on the CPU, for the serial steps

    @classmethod
    def stack(cls, parts: tuple[RegionGraph, ...], device: torch.device) -> "GraphBatch":
        starts = range(0, len(parts) * len(parts[0]), len(parts[0]))
        shifted = [replace(part, labels=part.labels + at, edges=part.edges + at) for part, at in zip(parts, starts)]
        columns = zip(*(part.tensors().values() for part in shifted))
        return cls(*(host.to_device(torch.cat(column), device) for column in columns), parts=parts)  # type: ignore[misc, arg-type]

    @property
    def images(self) -> int:
        return len(self.parts)

    @property
    def size(self) -> tuple[int, int]:
        """Each image's height and width."""
        return len(self.parts[0].labels), self.labels.shape[1]

    def split_nodes(self, values: Tensor) -> list[Tensor]:
        """[..., n] as each image's own, on the CPU."""
        return list(host.to_host(values.unflatten(-1, (self.images, -1)).movedim(-2, 0)))

    def split_pairs(self, values: Tensor) -> list[Tensor]:
        """[m, ...] as each image's own, on the CPU."""
        return list(host.to_host(values).split([len(part.edges) for part in self.parts]))

    def tables(self, values: Tensor) -> Tensor:
        """[n, ...] as [B, n / B, ...]."""
        return values.unflatten(0, (self.images, -1))

    def by_image(self, rows: Tensor) -> Tensor:
        """[S, n] as [B, S, n / B]."""
        return rows.unflatten(1, (self.images, -1)).transpose(0, 1)

    @staticmethod
    def joined(rows: Tensor) -> Tensor:
        """The inverse of `by_image`."""
        return rows.transpose(0, 1).flatten(1)

    def region_means(self, feature_map: Tensor, stride: int) -> Tensor:
        """The mean [n, C] of a map [B, C, h, w], interpolated bilinearly at each region's points."""
        _, channels, height, width = feature_map.shape
        position = self.points / stride - 0.5
        near, fraction = position.floor().long(), position - position.floor()
        cells = torch.stack([near, near + 1], -1)  # [n, POINTS, xy, 2]
        shares = torch.stack([1 - fraction, fraction], -1)
        index = cells[:, :, 1, :, None].clamp(0, height - 1) * width + cells[:, :, 0, None].clamp(0, width - 1)
        image = torch.arange(len(self), device=index.device) // (len(self) // self.images)
        weights = shares[:, :, 1, :, None] * shares[:, :, 0, None] / measures.POINTS
        table = feature_map.permute(0, 2, 3, 1).reshape(-1, channels).float()
        index = index.flatten(1) + image[:, None] * (height * width)
        return F.embedding_bag(index, table, mode="sum", per_sample_weights=weights.flatten(1))


def _describe(labels: Array, contours: Array) -> tuple[Array, ...]:
    area, boxes = measures.extents(labels, int(labels.max()) + 1)
    of_regions = (area, boxes, *measures.positions(labels, area))
    return *measures.boundaries(labels, contours), *(values.astype(np.float32) for values in of_regions)
