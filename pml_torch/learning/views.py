"""Augmented views of training images."""

from dataclasses import asdict, dataclass

import numpy as np
from torch import Tensor

from pml_torch.config import ModelConfig
from pml_torch.data.sample import Sample, Truth
from pml_torch.io.images import resize
from pml_torch.io.selection import Selection
from pml_torch.regions.resampling import resample
from pml_torch.runtime.digest import digest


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
