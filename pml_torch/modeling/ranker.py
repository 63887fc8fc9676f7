"""The light ranker: it predicts a mask's IoU with the object that it fits best, and the recall that it earns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.modeling.layers import Projection, mlp

POOLED = 24
MEASURES = 26


class RankerNetwork(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = Projection(channels, POOLED, 0.5)
        self.network = mlp(MEASURES + 2 * POOLED, 128, 64, 2)

    def forward(self, features: Tensor, shares: Tensor, measures: Tensor) -> Tensor:
        """Logits [..., C, 2] of the recall and the IoU.

        From the superpixels' `features` [..., n, D], their `shares` [..., C, n] of each mask, and the masks' own
        `measures` [..., C, MEASURES].
        """
        projected = self.project(features).tanh()
        mean, square = (shares @ torch.cat([projected, projected.square()], -1)).chunk(2, -1)
        pooled = torch.cat([mean, 2 * (square - mean.square()).clamp_min(1e-4).sqrt()], -1)
        return self.network(torch.cat([measures, F.dropout(pooled, 0.2, self.training)], -1))
