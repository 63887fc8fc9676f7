"""The adjacency graph of a label map."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.runtime import host
from pml_torch.runtime.jit import Array, kernel

POINTS = 8  # pixels that stand for a region when feature maps are pooled


@dataclass
class RegionGraph:
    """n regions and the m pairs of them that touch. Lengths and areas are in pixels.

    A batch of images with equal size and equally many regions is one graph: their label maps lie one below another, and
    the regions are numbered on from image to image. Coordinates stay each image's own.
    """

    labels: Tensor  # int32 [H, W]
    edges: Tensor  # int64 [m, 2]
    length: Tensor  # [m]
    strength: Tensor  # [m, channels], each edge map's mean along the shared boundary
    area: Tensor  # [n]
    boxes: Tensor  # [n, 4] x1 y1 x2 y2, with the far sides exclusive
    centre: Tensor  # [n, 2] x y
    border: Tensor  # [n], length along the image's frame
    points: Tensor  # [n, POINTS, 2] x y

    images = 1

    @classmethod
    def stack(cls, parts: list["RegionGraph"], device: torch.device) -> "RegionGraph":
        """The batch of single graphs on the CPU."""
        starts = range(0, len(parts) * len(parts[0]), len(parts[0]))
        shifted = [replace(part, labels=part.labels + at, edges=part.edges + at) for part, at in zip(parts, starts)]
        columns = (torch.cat([getattr(part, field.name) for part in shifted]) for field in fields(cls))
        graph = cls(*(host.to_device(column, device) for column in columns))
        graph.images, graph.parts = len(parts), parts
        return graph

    @classmethod
    def of(cls, labels: Tensor, edge_maps: Tensor) -> "RegionGraph":
        """`labels` [H, W] must use every value from 0 to n - 1; `edge_maps` is [channels, H, W]."""
        return cls(labels, *host.run(_describe, labels, edge_maps))

    def __len__(self) -> int:
        return len(self.area)

    @property
    def size(self) -> tuple[int, int]:
        """Each image's height and width."""
        return len(self.labels) // self.images, self.labels.shape[1]

    @cached_property
    def parts(self) -> list["RegionGraph"]:
        """Each image's own graph, on the CPU."""
        return [RegionGraph(*(host.to_host(getattr(self, field.name)) for field in fields(self)))]

    def split_nodes(self, values: Tensor) -> list[Tensor]:
        """[..., n] as each image's own, on the CPU."""
        return list(host.to_host(values.unflatten(-1, (self.images, -1)).movedim(-2, 0)))

    def split_pairs(self, values: Tensor) -> list[Tensor]:
        """[m, ...] as each image's own, on the CPU."""
        return list(host.to_host(values).split([len(part.edges) for part in self.parts]))

    def tables(self, values: Tensor) -> Tensor:
        """[n, ...] as [images, n / images, ...]."""
        return values.unflatten(0, (self.images, -1))

    def by_image(self, rows: Tensor) -> Tensor:
        """[S, n] as [images, S, n / images]."""
        return rows.unflatten(1, (self.images, -1)).transpose(0, 1)

    @staticmethod
    def joined(rows: Tensor) -> Tensor:
        """The inverse of `by_image`."""
        return rows.transpose(0, 1).flatten(1)

    @cached_property
    def neighbours(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each region's first slot [n + 1], and each slot's neighbour [2m] and edge [2m]."""
        tails, order = self.edges.flatten().sort(stable=True)
        first = torch.searchsorted(tails, torch.arange(len(self) + 1, device=tails.device))
        return first, self.edges.flatten()[order ^ 1], order // 2

    def neighbour_mean(self, values: Tensor, weights: Tensor) -> Tensor:
        """Average `values` [n, d] over each region's neighbours by edge `weights` [m]; 0 where the weights vanish."""
        first, neighbour, edge = self.neighbours
        total = torch.ones_like(self.area).index_add(0, self.edges.flatten(), weights.repeat_interleave(2))
        sums = F.embedding_bag(neighbour, values.contiguous(), first[:-1], mode="sum", per_sample_weights=weights[edge])
        return sums / total[:, None]

    def pool(self, feature_map: Tensor, stride: int) -> Tensor:
        """The mean [n, C] of a map [images, C, h, w], interpolated bilinearly at each region's points."""
        _, channels, height, width = feature_map.shape
        position = self.points / stride - 0.5
        near, fraction = position.floor().long(), position - position.floor()
        cells = torch.stack([near, near + 1], -1)  # [n, POINTS, xy, 2]
        shares = torch.stack([1 - fraction, fraction], -1)
        index = cells[:, :, 1, :, None].clamp(0, height - 1) * width + cells[:, :, 0, None].clamp(0, width - 1)
        image = torch.arange(len(self), device=index.device) // (len(self) // self.images)
        weights = shares[:, :, 1, :, None] * shares[:, :, 0, None] / POINTS
        table = feature_map.permute(0, 2, 3, 1).reshape(-1, channels).float()
        index = index.flatten(1) + image[:, None] * (height * width)
        return F.embedding_bag(index, table, mode="sum", per_sample_weights=weights.flatten(1))

    def histogram(self, bins: Tensor, count: int) -> Tensor:
        """From each pixel's bin in k histograms, int [k, H, W], to [n, k·count] that sums to 1 a region."""
        ones = self.area.new_ones(1).expand(self.labels.numel())
        offset = self.labels.flatten().long() * count
        counts = [ones.new_zeros(len(self) * count).index_add_(0, offset + plane.flatten(), ones) for plane in bins]
        return torch.cat([c.view(len(self), count) for c in counts], 1) / (len(bins) * self.area[:, None])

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


def _describe(labels: Array, edge_maps: Array) -> tuple[Array, ...]:
    area, boxes = extents(labels, int(labels.max()) + 1)
    measures = (area, boxes, *_positions(labels, area))
    return *boundaries(labels, edge_maps), *(measure.astype(np.float32) for measure in measures)


@kernel
def boundaries(labels: Array, edge_maps: Array) -> tuple[Array, Array, Array]:
    """`RegionGraph`'s edges, length and strength."""
    height, width = labels.shape
    newest = np.full(labels.max() + 1, -1, np.int32)  # each region's edges to higher labels form a linked list
    room = 2 * height * width
    older, edges = np.empty(room, np.int32), np.empty((room, 2), np.int64)
    length, total = np.empty(room, np.float32), np.empty((room, len(edge_maps)), np.float32)
    count = 0
    for y in range(height):
        for x in range(width):
            for down in range(2):
                other_y, other_x = y + down, x + 1 - down
                if other_y == height or other_x == width or labels[y, x] == labels[other_y, other_x]:
                    continue
                p, q = min(labels[y, x], labels[other_y, other_x]), max(labels[y, x], labels[other_y, other_x])
                edge = newest[p]
                while edge >= 0 and edges[edge, 1] != q:
                    edge = older[edge]
                if edge < 0:
                    edge = count
                    count += 1
                    older[edge], newest[p] = newest[p], edge
                    edges[edge, 0], edges[edge, 1], length[edge], total[edge] = p, q, 0, 0
                length[edge] += 1
                for channel in range(len(edge_maps)):
                    total[edge, channel] += max(edge_maps[channel, y, x], edge_maps[channel, other_y, other_x])
    return edges[:count].copy(), length[:count].copy(), total[:count] / length[:count].reshape(-1, 1)


@kernel
def extents(labels: Array, n: int) -> tuple[Array, Array]:
    """Each label's area [n] and box [n, 4]."""
    height, width = labels.shape
    area = np.zeros(n, np.int64)
    boxes = np.zeros((len(area), 4), np.int64)
    for y in range(height):
        start = 0
        for x in range(1, width + 1):
            p = labels[y, start]
            if x < width and labels[y, x] == p:
                continue
            if area[p] == 0:
                boxes[p, 0], boxes[p, 1] = start, y
            area[p] += x - start
            boxes[p, 0], boxes[p, 2], boxes[p, 3] = min(boxes[p, 0], start), max(boxes[p, 2], x), y + 1
            start = x
    return area, boxes


@kernel
def _positions(labels: Array, area: Array) -> tuple[Array, Array, Array]:
    height, width = labels.shape
    centre, border, points = np.zeros((len(area), 2)), np.zeros(len(area)), np.zeros((len(area), POINTS, 2))
    seen, picked = np.zeros(len(area), np.int64), np.zeros(len(area), np.int64)
    for y in range(height):
        for x in range(width):
            p = labels[y, x]
            centre[p, 0] += x + 0.5
            centre[p, 1] += y + 0.5
            border[p] += (x == 0) + (y == 0) + (x == width - 1) + (y == height - 1)
            seen[p] += 1
            while (2 * picked[p] + 1) * area[p] <= 2 * POINTS * seen[p]:  # evenly spaced in raster order
                points[p, picked[p], 0], points[p, picked[p], 1] = x + 0.5, y + 0.5
                picked[p] += 1
    return centre / area.reshape(-1, 1), border, points
