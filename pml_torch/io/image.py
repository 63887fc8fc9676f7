"""An image, once it is read."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Image:
    pixels: Tensor  # uint8 [3, H, W] on the CPU: what the networks see
    values: np.ndarray  # [H, W, C]: the selected channels, in the file's own units
    # For each channel, the values that became black and white. None where the values are bytes, shown as they are.
    stretch: tuple[tuple[float, float], ...] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[1], self.pixels.shape[2]
