"""Regions for what the objects leave of an image."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pml_torch.regions.measures import extents
from pml_torch.regions.resampling import resample, resize_labels
from pml_torch.runtime.jit import Array

LEVEL = 0.5  # at which the hierarchy is cut
RIM = 5  # working pixels: what is left of a region and thinner than this is the edge of an object
LEAST_SHARE = 0.002  # of the image


def fill(labels: Array, regions: Tensor, workers: int | None) -> int:
    """Give the 0s of `labels` [H, W] further labels, after `regions` [h, w] of the whole image. Returns how many."""
    count, free = int(labels.max()), labels == 0
    if not free.any():
        return 0
    coarse = regions.numpy()
    clear = ndimage.binary_opening(resample(free, coarse.shape), np.ones((RIM, RIM)))  # type: ignore[arg-type]
    kept = clear & (np.bincount(coarse[clear], minlength=coarse.max() + 1) >= LEAST_SHARE * coarse.size)[coarse]
    if not kept.any():
        labels[free] = count + 1
        return 1
    nearest = ndimage.distance_transform_edt(~kept, return_distances=False, return_indices=True)
    spread = resize_labels(torch.from_numpy(coarse[tuple(nearest)] + 1), labels.shape, workers).numpy()  # type: ignore[arg-type]
    spread *= free
    present = extents(spread, int(coarse.max()) + 2)[0] > 0
    present[0] = False
    numbers = ((count + present.cumsum()) * present).astype(np.int32)
    for row, own in zip(labels, spread):  # a row at a time, since indexing makes copies
        row += numbers[own]
    return int(present.sum())
