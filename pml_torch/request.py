"""One image on its way through the pipeline: the crops that are worked, and their masks in the image's own pixels."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from pml_torch import candidates, tiling
from pml_torch.config import ModelConfig
from pml_torch.images import ImageLike, read_image, resize
from pml_torch.proposals import Proposals
from pml_torch.regions.given import GivenSuperpixels
from pml_torch.regions.resampling import resize_labels
from pml_torch.tiling import Pool


@dataclass
class Request:
    config: ModelConfig
    size: tuple[int, int]  # of the original
    crops: list[Tensor]  # uint8 [3, h, w] at the working size: the whole image, then any tiles
    zoomed: tuple[int, int]  # the size at which the tiles are cut out
    given: GivenSuperpixels | None = None

    @classmethod
    def of(cls, image: ImageLike, config: ModelConfig, superpixels: Any = None) -> "Request":
        pixels = read_image(image)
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
        """`Pool.best` of all the crops' pools."""
        pool, diversity = pools[0], self.config.diversity
        if self.given:
            pool = replace(pool, labels=self.given.labels, members=pool.members[:, self.given.owner])
        elif len(pools) > 1 or self.size[0] * self.size[1] < pool.labels.numel():
            windows = tiling.windows(self.zoomed, self.config.tiles) if len(pools) > 1 else []
            if windows:
                tiles = [tiling.uncut(own, window, self.zoomed) for own, window in zip(pools[1:], windows)]
                pools = [own.best(tiling.KEPT, diversity)[0] for own in (pool, *tiles)]
            pool = tiling.join(pools, [tiling.everything(self.zoomed), *windows], self.zoomed, workers)
            pool = pool[pool.quality.argsort(descending=True, stable=True)]
            pool = pool[candidates.distinct(pool.members, pool.extents()[0])]  # shrunk masks may vanish or coincide
        return pool.best(top_k, diversity)

    def answer(self, best: Pool, scores: Tensor, workers: int | None) -> Proposals:
        return Proposals(resize_labels(best.labels, self.size, workers), best.members, scores, best.iou)
