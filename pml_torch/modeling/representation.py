"""A vector for each pixel, close to those of its own segment and far from the others."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.modeling.decoder import Decoder
from pml_torch.modeling.pair_classifier import PairClassifier

STRIDE = 4
WIDTHS = {32: 64, 16: 64, 8: 48, STRIDE: 40}
LEARNED_DIMENSIONS, KEPT_DIMENSIONS = 24, 9


class Representation(Decoder):
    def __init__(self, channels: list[int], strides: list[int]) -> None:
        super().__init__(channels, strides, WIDTHS, LEARNED_DIMENSIONS)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """[B, LEARNED_DIMENSIONS, h, w], at `STRIDE`."""
        return self.decode([F.dropout2d(feature_map, 0.15, self.training) for feature_map in maps])[0]

    def pixel_vectors(self, maps: list[Tensor], size: tuple[int, int]) -> Tensor:
        """[H·W, KEPT_DIMENSIONS]: one image's vectors along their own principal axes."""
        cells = self(maps)[0].permute(1, 2, 0)
        cells = cells - cells.mean((0, 1))
        axes = torch.linalg.eigh(cells.flatten(0, 1).T.cov()).eigenvectors[:, -KEPT_DIMENSIONS:]
        pixels = F.interpolate((cells @ axes).permute(2, 0, 1)[None], scale_factor=STRIDE, mode="bilinear")
        return pixels[0, :, : size[0], : size[1]].flatten(1).T


class Segmenter(nn.Module):
    """The learned parts of the hierarchy."""

    def __init__(self, channels: list[int], strides: list[int], classifier: str) -> None:
        super().__init__()
        self.representation = Representation(channels, strides)
        self.classifier = PairClassifier(classifier)
