"""Catchment basins of an edge map: the finest partition that the pipeline uses."""

import numpy as np

from pml_torch.runtime.jit import Array, kernel


@kernel
def basins(relief: Array) -> Array:
    """int32 labels [H, W] from 0: each pixel drains to its lowest 4-neighbour, and flats drain up and to the left."""
    height, width = relief.shape
    drain = np.empty(height * width, np.int32)
    for y in range(height):
        for x in range(width):
            here = y * width + x
            lowest, target = relief[y, x], here
            if x > 0 and relief[y, x - 1] <= lowest:
                lowest, target = relief[y, x - 1], here - 1
            if y > 0 and relief[y - 1, x] <= lowest:
                lowest, target = relief[y - 1, x], here - width
            if x + 1 < width and relief[y, x + 1] < lowest:
                lowest, target = relief[y, x + 1], here + 1
            if y + 1 < height and relief[y + 1, x] < lowest:
                target = here + width
            drain[here] = target
    labels, count = np.full(height * width, -1, np.int32), 0
    for start in range(height * width):
        end = start
        while labels[end] < 0 and drain[end] != end:
            end = drain[end]
        if labels[end] < 0:
            labels[end] = count
            count += 1
        pixel = start
        while pixel != end:
            labels[pixel] = labels[end]
            pixel = drain[pixel]
    return labels.reshape(height, width)
