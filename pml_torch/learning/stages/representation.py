"""Training the per-pixel representation by segment classification."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from pml_torch.learning.settings import Settings
from pml_torch.learning.stage import Draws, GradientStage
from pml_torch.learning.stages.edges import random_crop
from pml_torch.learning.store import Store
from pml_torch.learning.views import View
from pml_torch.modeling.representation import STRIDE

CROP, POINTS = 320, 3000
BOUNDARY_WEIGHT, BOUNDARY_BAND = 6.0, 4


class SegmentCrops(Draws):
    def __init__(self, store: Store, views: list[View], seed: int) -> None:
        super().__init__(views, seed)
        self.maps, self.strides = store.maps(views), store.model.networks.backbone.strides
        self.partitions = store.partitions(views)

    def example(self, view: View, random: np.random.Generator) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """A crop's maps, and random pixels of it: their x and y, one annotator's segment, and their weight."""
        partitions = self.partitions[view]
        maps, labels = random_crop(
            self.maps[view], self.strides, partitions[random.integers(len(partitions))], CROP, random
        )
        segments = labels.numpy()
        near = ndimage.morphological_gradient(segments, size=2 * BOUNDARY_BAND + 1) > 0
        rows, columns = np.divmod(random.choice(np.flatnonzero(segments >= 0), POINTS), segments.shape[1])
        classes = np.unique(segments[rows, columns], return_inverse=True)[1]
        weight = np.where(near[rows, columns], BOUNDARY_WEIGHT, 1)
        return (
            maps,
            torch.tensor(np.c_[columns, rows] + 0.5).float(),
            torch.tensor(classes),
            torch.tensor(weight).float(),
        )


class RepresentationStage(GradientStage):
    name = "representation"
    reads = ()

    def __init__(self, store: Store, views: list[View], settings: Settings) -> None:
        assert store.model.networks.segmenter is not None
        head = store.model.networks.segmenter.representation
        super().__init__(store.model, head, SegmentCrops(store, views, settings.seed), settings)
        head.scales.copy_(store.model.networks.contours.scales)

    def loss(self, example: tuple[list[Tensor], Tensor, Tensor, Tensor]) -> Tensor:
        assert self.model.networks.segmenter is not None
        maps, places, classes, weight = example
        cells = self.model.networks.segmenter.representation(maps)
        grid = 2 * places / (STRIDE * places.new_tensor(cells.shape[:1:-1])) - 1
        vectors = F.grid_sample(cells, grid[None, None], padding_mode="border", align_corners=False)[0, :, 0].T
        # Each segment is a class. Its weights are its mean vector: a stored table would see each too seldom to settle.
        centres = F.normalize(F.one_hot(classes).T.float(), p=1, dim=1) @ vectors
        logits = vectors @ centres.T - centres.square().sum(1) / 2
        return F.cross_entropy(logits, classes, reduction="none") @ weight / weight.sum()
