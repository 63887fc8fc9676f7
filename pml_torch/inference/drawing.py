"""The outlines of chosen objects, in the canvas's pixels. This is the one step that decides where an object ends."""

from math import ceil, floor
from typing import NamedTuple

import numpy as np

from pml_torch.config import Calibration
from pml_torch.inference.choosing import Choice
from pml_torch.runtime.jit import Array
from pml_torch.structures.tile import Window

REACH = 3  # of the blur, in standard deviations


class Patch(NamedTuple):
    """One object."""

    score: float
    window: Window  # of the canvas
    claim: Array  # uint8, over the window: how surely each pixel is the object's, and 0 outside it


def draw(choice: Choice, calibration: Calibration) -> list[Patch]:
    """Each object's mask, blurred to take out the superpixels' steps and cut at the calibrated level."""
    patches, tile = [], choice.tile
    for members, (x1, y1, x2, y2), score in zip(choice.members, choice.boxes.tolist(), choice.scores.tolist()):
        (rows, top, down), (columns, left, across) = (
            _blur(*along, calibration.smoothing)
            for along in zip(((y1, y2), (x1, x2)), choice.superpixels.shape, tile.window)
        )
        soft = down @ members[choice.superpixels[rows, columns]] @ across.T
        claim = np.where(soft >= calibration.level, np.ceil(255 * soft.clip(0, 1)), 0).astype(np.uint8)
        patches.append(Patch(score, (top, left), claim))
    return patches


def _blur(ends: tuple[int, int], length: int, span: slice, sigma: float) -> tuple[slice, slice, Array]:
    """Along one axis of a tile of `length` that shows `span`: the tile's pixels near an object, the canvas's, and the
    weights [canvas's, tile's] that blur and resample the former into the latter.
    """
    step = length / (span.stop - span.start)
    sigma = max(sigma, step / 3, 0.4)  # no less than resampling needs
    low, high = max(0, ends[0] - ceil(REACH * sigma)), min(length, ends[1] + ceil(REACH * sigma))
    first, last = floor(low / step), min(ceil(high / step), span.stop - span.start)
    distance = ((np.arange(first, last)[:, None] + 0.5) * step - np.arange(low, high) - 0.5).astype(np.float32)
    weights = np.exp(-0.5 * np.minimum(np.square(distance / sigma), 50))  # a floor, since denormals are slow
    return slice(low, high), slice(span.start + first, span.start + last), weights / weights.sum(1, keepdims=True)
