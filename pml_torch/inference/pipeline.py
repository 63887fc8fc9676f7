"""From images to their proposals: tile, score, join, order, enlarge."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from pml_torch.inference import ordering
from pml_torch.inference.joining import Joined, join
from pml_torch.inference.predictor import Predictor
from pml_torch.inference.tiling import TiledImage
from pml_torch.regions.resampling import resize_labels
from pml_torch.runtime import host
from pml_torch.structures.candidates import Candidates
from pml_torch.structures.proposals import Proposals
from pml_torch.structures.tile import Size, Tile


@dataclass(frozen=True)
class Draft:
    """An image's proposals on a small label map: a batch of them at the images' own size would not fit in memory."""

    proposals: Proposals
    size: Size

    def enlarged(self, workers: int | None) -> Proposals:
        return replace(self.proposals, superpixels=resize_labels(self.proposals.superpixels, self.size, workers))


@dataclass
class Pipeline:
    predictor: Predictor
    top_k: int
    features: bool
    batch_size: int  # in tiles; it falls if the device runs out of memory

    def __call__(self, images: list[TiledImage]) -> list[Draft]:
        with self.predictor.networks.inference():
            ordered = host.map_images(self._ordered, images, self._candidates(images), workers=self.predictor.workers)
            return [
                Draft(replace(proposals, features=joined.features(rows)) if self.features else proposals, image.size)
                for image, (proposals, joined, rows) in zip(images, ordered)
            ]

    def _candidates(self, images: list[TiledImage]) -> list[list[Candidates]]:
        """Of each tile of each image. Tiles of one size are worked together."""
        tiles, groups = [(tile, image.given) for image in images for tile in image.tiles], defaultdict(list)
        for index, (tile, given) in enumerate(tiles):
            groups[tile.pixels.shape if self.predictor.batches and not given else index].append(index)
        found: dict[int, Candidates] = {}
        for group in groups.values():
            given = tiles[group[0]][1]
            found |= zip(
                group, self._in_batches([tiles[index][0] for index in group], given.working if given else None)
            )
        in_order = (found[index] for index in range(len(tiles)))
        return [list(islice(in_order, len(image.tiles))) for image in images]

    def _in_batches(self, tiles: list[Tile], labels: Tensor | None) -> list[Candidates]:
        found: list[Candidates] = []
        while batch := tiles[len(found) : len(found) + self.batch_size]:
            try:
                found += self.predictor.candidates(batch, labels)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return found

    def _ordered(
        self, image: TiledImage, parts: list[Candidates], workers: int | None
    ) -> tuple[Proposals, Joined, Tensor]:
        joined = join(image, parts, workers)
        order = ordering.by_coverage if self.predictor.config.diverse else ordering.by_quality
        rows, scores = order(joined, self.top_k)
        return Proposals(joined.labels, joined.members(rows), scores, joined.scores.iou[rows]), joined, rows
