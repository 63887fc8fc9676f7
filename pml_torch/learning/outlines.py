"""The contour detector's targets."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pml_torch.data.sample import Rle, decode
from pml_torch.learning.labels import has_all_main, main_objects
from pml_torch.learning.views import View
from pml_torch.modeling.contours import CONTOUR, OBJECT

VOID_BAND = 4  # VOC draws a void band along each outline; the outline is taken to be its middle
UNKNOWN = -1


def edge_target(view: View) -> Tensor:
    """float16 [2, h, w]: for each channel, the share of annotators who put a boundary beside each pixel, or UNKNOWN."""
    truth, target = view.sample.truth(), np.full((2, *view.size), UNKNOWN, np.float16)
    if truth.partitions:
        target[CONTOUR] = np.mean([outlines(view.warp(labels)) for labels in truth.partitions], axis=0)
        return torch.from_numpy(target)
    main = _painted([mask for mask, is_main in zip(truth.objects, main_objects(truth)) if is_main], truth.size)
    unknown = truth.ignored()
    if unknown.any() and not unknown.all():
        distance, nearest = ndimage.distance_transform_edt(unknown, return_indices=True)
        main, unknown = main[tuple(nearest)], distance > VOID_BAND
    target[OBJECT] = np.where(view.warp(unknown), UNKNOWN, outlines(view.warp(main)))
    if not truth.complete:  # what the teacher left bare may hold anything
        everything = view.warp(_painted(truth.objects, truth.size))
        drawn = outlines(everything)
        bare = (everything == 0) & ~drawn
        target[CONTOUR] = np.where(bare, UNKNOWN, drawn)
        target[OBJECT][bare & (not has_all_main(truth))] = UNKNOWN
    return torch.from_numpy(target)


def outlines(labels: np.ndarray) -> np.ndarray:
    """The pixels on either side of a change of label."""
    marked = np.zeros(labels.shape, bool)
    for marks, values in ((marked, labels), (marked.T, labels.T)):
        change = values[1:] != values[:-1]
        marks[1:] |= change
        marks[:-1] |= change
    return marked


def _painted(masks: list[Rle], size: tuple[int, int]) -> np.ndarray:
    """int64 [H, W], in which overlaps get labels of their own."""
    labels = np.zeros(size[0] * size[1], np.int64)
    for index, mask in enumerate(masks, start=1):
        inside = np.flatnonzero(decode(mask).ravel("F"))
        labels[inside] = labels[inside] * 1_000_003 + index
    return labels.reshape(size, order="F")
