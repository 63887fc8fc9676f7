"""Candidate discs, which are compact superpixels at several scales, and the shape of each adjacent pair."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from kornia.filters import gaussian_blur2d
from skimage.segmentation import slic
from torch import Tensor

from pml_torch.regions.histograms import intersection
from pml_torch.runtime import host
from pml_torch.runtime.jit import Array
from pml_torch.structures.graph import RegionGraph
from pml_torch.structures.scene import Scene

DISC_COUNTS = (25, 50, 100, 200)
CELL = 3  # pixels: discs are found on a coarser grid
POINTS = 48  # that stand for a disc in the fit
ALONG, ACROSS = 6, 10  # bins of the spatial histogram
REACH_ALONG, REACH_ACROSS = 1.2, 2.0  # of those bins, in half-lengths and half-widths
FEATURES = ALONG * ACROSS // 2 + 7


@dataclass
class Discs:
    """D discs of all scales, and the P adjacent pairs within a scale."""

    labels: Tensor  # int64 [scales, H, W]
    centre: Tensor  # [D, 2]
    area: Tensor  # [D]
    pairs: Tensor  # int64 [P, 2]
    features: Tensor  # [P, FEATURES]
    shares: Tensor  # [D, n], the share of each of the scene's superpixels that lies in each disc

    @classmethod
    def of(cls, scene: Scene) -> "Discs":
        graph, (_, height, width) = scene.graph, scene.pixels[0].shape
        coarse = F.avg_pool2d(scene.pixels[0].float() / 255, CELL, ceil_mode=True)
        cells = host.run(_compact_superpixels, coarse)
        scales = [RegionGraph.of(layer, coarse[:0]) for layer in cells]
        first = np.cumsum([0, *map(len, scales)]).tolist()
        cells = torch.stack([layer.long() + start for layer, start in zip(cells, first)])
        pairs = torch.cat([scale.edges + start for scale, start in zip(scales, first)])
        points = _points(cells, first[-1]) * CELL

        labels = cells.repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)[:, :height, :width]
        keys = (labels * len(graph) + graph.labels).flatten()
        shared = graph.area.new_zeros(first[-1] * len(graph)).index_add_(
            0, keys, graph.area.new_ones(1).expand(len(keys))
        )
        shared = shared.view(first[-1], len(graph))
        area = shared.sum(1)
        similarities = [
            intersection(shared @ histograms / area[:, None], pairs)
            for histograms in (scene.colour_histogram, scene.texture_histogram)
        ]
        contours = gaussian_blur2d(graph.paint_edges(scene.ucm)[None, None], 9, (2.0, 2.0), "replicate") * 5
        features = torch.cat([_ribbon_features(points[pairs], contours), torch.stack(similarities, 1)], 1)
        return cls(labels, points.mean(1), area, pairs, features, shared / graph.area)


def _compact_superpixels(rgb: Array) -> Array:
    layers = [slic(rgb, count, compactness=14, max_num_iter=6, channel_axis=0) for count in DISC_COUNTS]
    return np.array([np.unique(layer, return_inverse=True)[1].reshape(layer.shape) for layer in layers], np.int32)


def _points(cells: Tensor, count: int) -> Tensor:
    """[count, POINTS, xy], evenly spaced in each disc's raster order."""
    _, height, width = cells.shape
    ordered, order = cells.flatten().sort(stable=True)
    first = torch.searchsorted(ordered, torch.arange(count + 1, device=cells.device))
    steps = (torch.arange(POINTS, device=cells.device) + 0.5) / POINTS
    picked = order[first[:-1, None] + (first.diff()[:, None] * steps).long()]
    return torch.stack([picked % width, picked // width % height], 2) + 0.5


def _least_squares(basis: Tensor, values: Tensor) -> Tensor:
    """[P, k] from `basis` [P, points, k] and `values` [P, points]."""
    gram = basis.mT @ basis + torch.eye(basis.shape[2], device=basis.device)
    return torch.linalg.solve_ex(gram, basis.mT @ values[..., None]).result[..., 0]


def _ribbon_features(points: Tensor, contours: Tensor) -> Tensor:
    """Fit a bent, tapered ellipse to each pair's `points` [P, 2, POINTS, xy], and bin `contours` in its own frame."""
    along = F.normalize(points[:, 1].mean(1) - points[:, 0].mean(1), dim=1)
    frame = torch.stack([along, torch.stack([-along[:, 1], along[:, 0]], 1)], 1)  # [P, uv, xy]
    middle = points.mean((1, 2))[:, None]
    u, v = ((points.flatten(1, 2) - middle) @ frame.mT).unbind(2)
    half_length = (3 * u.square().mean(1, keepdim=True)).sqrt().clamp_min(CELL)

    def powers(t: Tensor) -> Tensor:
        return torch.stack([torch.ones_like(t), t, t.square()], -1)

    basis = powers(u / half_length)
    axis = _least_squares(basis, v)[..., None]  # the medial curve: offset, tilt and bend
    width = _least_squares(basis[..., :2], 2 * (v - (basis @ axis)[..., 0]).abs())  # the half-width, and its taper
    half_width = width[:, :1].clamp_min(CELL / 2)
    taper = (width[:, 1:] / half_width).clamp(-0.7, 0.7)

    def bin_centres(bins: int, reach: float) -> Tensor:  # two samples a bin
        return reach * ((torch.arange(2 * bins, device=points.device) + 0.5) / bins - 1)

    t, s = bin_centres(ALONG, REACH_ALONG), bin_centres(ACROSS, REACH_ACROSS)
    across = powers(t) @ axis + (half_width * (1 + taper * t))[..., None] * s  # [P, 2·ALONG, 2·ACROSS]
    places = torch.stack([(half_length * t)[..., None].expand_as(across), across], 3).flatten(1, 2) @ frame + middle
    grid = 2 * places / places.new_tensor(contours.shape[:1:-1]) - 1
    samples = F.grid_sample(contours, grid[None], align_corners=False).view(-1, ALONG, 2, ACROSS, 2).mean((2, 4))

    # The order of a pair and the sides of its axis mean nothing. A ribbon has a contour on its weaker side too.
    one, other = samples[..., : ACROSS // 2], samples[..., ACROSS // 2 :].flip(2)
    sides = torch.stack([torch.minimum(one, other), torch.maximum(one, other)], 3)
    histogram = (sides[:, : ALONG // 2] + sides[:, ALONG // 2 :].flip(1)).flatten(1).sqrt()
    flanks = torch.stack([one, other])[..., 1:4].amax(3)[..., 1:-1].mean(2)  # wherever each side's contour runs
    shape = [(half_length / half_width).log(), taper.abs(), (axis[:, 2] / half_length).abs()]
    return torch.cat([histogram, 3 * flanks.amin(0)[:, None], 3 * flanks.amax(0)[:, None], *shape], 1)
