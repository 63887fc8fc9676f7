"""Where to click next: on a region of even colour that is unlike those clicked so far, and that no mask explains."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.segmentation import felzenszwalb, find_boundaries
from torch import Tensor

from pml_torch.io.images import resize
from pml_torch.runtime.host import to_numpy

SMALLEST_REGION = 12  # pixels, at twice the masks' resolution
AREA_POWER = 0.2  # large regions come a little sooner
EXPLAINED = 0.3  # what is left of the claim of a region that lies in a mask
NEAR_SIZE = 8  # in a mask of up to this many times its size, nothing is left of it


class Clicks:
    def __init__(self, pixels: Tensor, embedding: Tensor, cells: int) -> None:
        """`embedding` [1, C, h, w] is SAM's, and its masks have `cells` × `cells`."""
        small = to_numpy(resize(pixels, (2 * cells, 2 * cells)).permute(1, 2, 0))
        regions = felzenszwalb(small, scale=80, sigma=0.5, min_size=SMALLEST_REGION)
        depth = ndimage.distance_transform_edt(np.pad(~find_boundaries(regions), 1))[1:-1, 1:-1]
        deepest = torch.tensor(ndimage.maximum_position(depth, regions, np.arange(regions.max() + 1)))
        self.points = (deepest.flip(1) + 0.5) / (2 * cells)  # [R, xy]
        self.cell = deepest[:, 0] // 2 * cells + deepest[:, 1] // 2
        self.area = torch.from_numpy(np.bincount(regions.ravel())) / 4
        features = F.grid_sample(embedding.float().cpu(), 2 * self.points[None, None] - 1, align_corners=False)[
            0, :, 0
        ].T
        self.features = F.normalize(features - features.mean(0), dim=1)
        self.novelty, self.claim = torch.full_like(self.area, 2.0), torch.ones_like(self.area)

    def take(self, count: int) -> Tensor:
        """Up to `count` points [P, 2]."""
        chosen = []
        for _ in range(count):
            merit, region = (self.novelty * self.claim * self.area**AREA_POWER).max(0)
            if merit <= 0:
                break
            chosen.append(int(region))
            self.novelty = self.novelty.minimum((self.features - self.features[region]).norm(dim=1))
        return self.points[chosen]

    def explain(self, masks: Tensor) -> None:
        """Lower the claims of the regions in `masks`, bool [K, cells²]."""
        left = torch.where(masks.sum(1, keepdim=True) <= NEAR_SIZE * self.area, 0, EXPLAINED)
        self.claim = torch.cat([self.claim[None], left.where(masks[:, self.cell], 1)]).amin(0)
