"""Augmented views of training images, with their backbone maps and edge targets."""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pml_torch.config import ModelConfig
from pml_torch.data.sample import Sample, Truth, decode
from pml_torch.io.images import resize
from pml_torch.io.selection import Selection
from pml_torch.regions.resampling import resample
from pml_torch.runtime.digest import digest

VOID_BAND = 4  # VOC draws a void band along each outline; the outline is taken to be its middle


@dataclass
class View:
    sample: Sample
    size: tuple[int, int]
    flip: bool
    selection: Selection
    image_key: str  # of the pixels that the model sees
    key: str  # of the labels too

    def pixels(self) -> Tensor:
        """uint8 [3, h, w]."""
        pixels = resize(self.sample.image(self.selection).pixels, self.size)
        return pixels.flip(-1) if self.flip else pixels

    def warp(self, labels: np.ndarray) -> np.ndarray:
        """An annotation [H, W] as this view sees it."""
        labels = resample(labels, self.size)
        return labels[:, ::-1] if self.flip else labels

    def unwarp(self, labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return resample(labels[:, ::-1] if self.flip else labels, size)


def views_of(sample: Sample, truth: Truth, config: ModelConfig, scales: list[float]) -> list[View]:
    """One view a scale; a negative scale also mirrors."""
    content, labels = digest(sample.path.read_bytes(), truth.size), digest(asdict(truth) | {"notes": None})
    views = []
    for scale in scales:
        size = config.working_size(*truth.size, abs(scale))
        image_key = digest(content, size, scale < 0, asdict(config.selection))
        views.append(View(sample, size, scale < 0, config.selection, image_key, digest(image_key, labels)))
    return views


def edge_target(view: View) -> Tensor:
    """float16 [h, w]: the share of annotators who put a boundary beside each pixel, or -1 where that is unknown."""
    truth = view.sample.truth()
    if truth.partitions:
        return torch.from_numpy(np.mean([outlines(view.warp(p)) for p in truth.partitions], axis=0)).half()
    labels = np.zeros(truth.size, np.int64)
    for index, mask in enumerate(truth.objects, start=1):
        inside = decode(mask)
        labels[inside] = labels[inside] * 1_000_003 + index  # overlaps get labels of their own
    unknown = truth.ignored()
    if unknown.any() and not unknown.all():
        distance, nearest = ndimage.distance_transform_edt(unknown, return_indices=True)
        labels, unknown = labels[tuple(nearest)], distance > VOID_BAND
    return torch.from_numpy(np.where(view.warp(unknown), -1.0, outlines(view.warp(labels)))).half()


def outlines(labels: np.ndarray) -> np.ndarray:
    """The pixels on either side of a change of label."""
    cross = ndimage.generate_binary_structure(2, 1)
    labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    return ndimage.morphological_gradient(labels, footprint=cross) > 0
