"""From images to their proposals: tile, score, join, order, enlarge."""

from dataclasses import dataclass, replace

from torch import Tensor

from pml_torch.inference import ordering
from pml_torch.inference.joining import Joined, join
from pml_torch.inference.predictor import Predictor
from pml_torch.inference.scoring import Scorer
from pml_torch.inference.stitching import stitch
from pml_torch.inference.tiling import TiledImage
from pml_torch.regions.resampling import resize_labels
from pml_torch.runtime import host
from pml_torch.structures.candidates import Candidates
from pml_torch.structures.proposals import Proposals
from pml_torch.structures.tile import Size


@dataclass(frozen=True)
class Draft:
    """An image's proposals on a small label map: a batch of them at the images' own size would not fit in memory."""

    proposals: Proposals
    size: Size

    def enlarged(self, workers: int | None) -> Proposals:
        return replace(self.proposals, superpixels=resize_labels(self.proposals.superpixels, self.size, workers))


@dataclass(frozen=True)
class Pipeline:
    scorer: Scorer
    top_k: int
    features: bool

    @property
    def predictor(self) -> Predictor:
        return self.scorer.predictor

    def __call__(self, images: list[TiledImage]) -> list[Draft]:
        with self.predictor.networks.inference():
            small = iter(self._together([image for image in images if not image.grid]))
            return [Draft(self._stitched(image) if image.grid else next(small), image.size) for image in images]

    @property
    def _order(self) -> ordering.Order:
        return ordering.by_coverage if self.predictor.config.diverse else ordering.by_quality

    def _together(self, images: list[TiledImage]) -> list[Proposals]:
        ordered = host.map_images(self._ordered, images, self.scorer.together(images), workers=self.predictor.workers)
        return [
            replace(proposals, features=joined.features(rows)) if self.features else proposals
            for proposals, joined, rows in ordered
        ]

    def _ordered(
        self, image: TiledImage, parts: list[Candidates], workers: int | None
    ) -> tuple[Proposals, Joined, Tensor]:
        joined = join(image, parts, workers)
        rows, scores = self._order(joined, self.top_k)
        _, iou, kinds = joined.scores.take(rows)
        return Proposals(joined.labels, joined.members(rows), scores, iou, kind_indices=kinds), joined, rows

    def _stitched(self, image: TiledImage) -> Proposals:
        return stitch(image, self.scorer.in_turn(image), self._order, self.top_k, self.features, self.predictor.workers)
