"""Superpixels from edge maps: watershed basins, merged along their weakest boundaries."""

import numpy as np
import torch
from kornia.filters import spatial_gradient
from torch import Tensor

from pml_torch import host
from pml_torch.jit import Array
from pml_torch.regions import merging
from pml_torch.regions.graph import boundaries
from pml_torch.regions.watershed import basins

# Colour contrast is sharper than the detector, so it does much to place boundaries and little to decide which stay.
PLACING_CONTRAST, MERGING_CONTRAST = 0.55, 0.08
SIZE_POWER = 0.5


def lab_gradient(lab: Tensor) -> Tensor:
    """[3, H, W] to Sobel derivatives [3, xy, H, W]."""
    return spatial_gradient(lab[None])[0]


def superpixels(edge_maps: Tensor, gradient: Tensor, mean_area: float, level: float | None) -> Tensor:
    """int32 labels [H, W]: the UCM cut at `level` if there is one, else regions of about `mean_area` pixels."""
    contrast = gradient.square().sum((0, 1)).sqrt()
    contrast, learned = contrast / (contrast + 10), edge_maps.mean(0)
    strength = torch.lerp(learned, contrast, MERGING_CONTRAST) if level is None else edge_maps.amax(0)
    return host.run(_merge_basins, torch.lerp(learned, contrast, PLACING_CONTRAST), strength, mean_area, level)


def _merge_basins(relief: Array, strength: Array, mean_area: float, level: float | None) -> Array:
    labels = basins(relief)
    edges, length, mean = boundaries(labels, strength[None])
    area = np.bincount(labels.ravel()).astype(np.float32)
    power, keep = (SIZE_POWER, max(1, round(labels.size / mean_area))) if level is None else (0.0, 1)
    merges, costs = merging.merge(edges, length, mean[:, 0].copy(), area, power, keep)
    if level is not None:
        merges = merges[: np.searchsorted(costs, level, side="right")]
    return merging.groups(merges, len(area))[labels]
