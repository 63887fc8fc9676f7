"""One image on its way through the pipeline: the crops that are worked, and their masks in the image's own pixels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pml_torch.config import ModelConfig
from pml_torch.inference import candidates, tiling
from pml_torch.inference.given import GivenSuperpixels
from pml_torch.inference.tiling import Pool
from pml_torch.io.images import ImageLike, read_image, resize
from pml_torch.ranking.coverage import cover
from pml_torch.regions.resampling import resize_labels
from pml_torch.runtime import host
from pml_torch.structures.graph import extents
from pml_torch.structures.proposals import Proposals


@dataclass
class Request:
    config: ModelConfig
    size: tuple[int, int]  # of the original
    crops: list[Tensor]  # uint8 [3, h, w] at the working size: the whole image, then any tiles
    zoomed: tuple[int, int]  # the size at which the tiles are cut out
    given: GivenSuperpixels | None = None

    @classmethod
    def of(cls, image: ImageLike, config: ModelConfig, superpixels: Any = None) -> "Request":
        pixels = read_image(image).pixels
        size = (pixels.shape[1], pixels.shape[2])
        zoomed = min(size, config.working_size(*size, tiling.zoom(config.tiles)))
        crops, given = [pixels], None
        if superpixels is not None:
            given = GivenSuperpixels.of(superpixels, size, config.working_size(*size), config.superpixel_level or 0)
        elif config.tiles > 1:
            pixels = resize(pixels, zoomed)
            crops += [pixels[:, rows, columns] for rows, columns in tiling.windows(zoomed, config.tiles)]
        return cls(config, size, [resize(crop, config.working_size(*size)) for crop in crops], zoomed, given)

    def rank(self, pools: list[Pool], top_k: int, workers: int | None) -> tuple[Pool, Tensor]:
        """The best masks of all the crops' pools in order, and their falling scores."""
        labels, parents = pools[0].labels, torch.arange(pools[0].members.shape[1], device="cpu")[None]
        windows = tiling.windows(self.zoomed, self.config.tiles) if len(pools) > 1 else []
        if windows:
            tiles = [tiling.uncut(own, window, self.zoomed) for own, window in zip(pools[1:], windows)]
            pools = host.pool_map(Pool.thinned, [pools[0], *tiles], workers)
        if self.given:
            labels, parents = self.given.labels, self.given.owner[None]
        elif windows or self.size[0] * self.size[1] < labels.numel():
            labels, parents = tiling.refinement(pools, [tiling.everything(self.zoomed), *windows], self.zoomed, workers)

        # Masks that were shrunk to the image's size may have vanished or come to coincide.
        area = host.run(extents, labels, parents.shape[1])[0]
        quality, iou = torch.cat([pool.quality for pool in pools]), torch.cat([pool.iou for pool in pools])
        if self.config.diverse:
            largest = candidates.LARGEST_SHARE * labels.numel()
            rows, scores = cover([pool.members for pool in pools], parents, area, quality, top_k, largest)
        else:
            rows = quality.argsort(descending=True, stable=True)
            rows = rows[candidates.distinct(tiling.gather(pools, parents, rows), area)[:top_k]]
            scores = quality[rows]
        return Pool(labels, tiling.gather(pools, parents, rows), quality[rows], iou[rows]), scores

    def answer(self, best: Pool, scores: Tensor, workers: int | None) -> Proposals:
        return Proposals(resize_labels(best.labels, self.size, workers), best.members, scores, best.iou)
