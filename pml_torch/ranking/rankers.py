"""The rankers. Each scores the masks of every image of a scene."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from pml_torch.modeling.ranker import RankerNetwork
from pml_torch.modeling.vgg import VggRanker
from pml_torch.ranking.closure import closure_quality
from pml_torch.ranking.measures import describe
from pml_torch.runtime import host
from pml_torch.structures.candidates import Scores
from pml_torch.structures.masks import mask_boxes
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds


class Ranker(Protocol):
    def __call__(self, scene: Scene, seeds: Seeds, masks: list[Tensor], workers: int | None) -> list[Scores]:
        """`masks` holds each image's memberships, bool [C, n] on the CPU."""


@dataclass(frozen=True)
class Learned:
    network: RankerNetwork

    def __call__(self, scene: Scene, seeds: Seeds, masks: list[Tensor], workers: int | None) -> list[Scores]:
        logits = self.network(scene.graph.tables(scene.features), *describe(scene, seeds, masks, workers))
        return [
            Scores(*host.finite(own[: len(members)].T)) for own, members in zip(host.to_host(logits.sigmoid()), masks)
        ]


@dataclass(frozen=True)
class Vgg:
    network: VggRanker
    variant: str

    def __call__(self, scene: Scene, seeds: Seeds, masks: list[Tensor], workers: int | None) -> list[Scores]:
        boxes = [mask_boxes(members, part.boxes) for members, part in zip(masks, scene.graph.parts)]
        qualities = [host.finite(self.network(pixels, own, self.variant)) for pixels, own in zip(scene.pixels, boxes)]
        return [Scores(quality, quality) for quality in qualities]


def by_closure(scene: Scene, seeds: Seeds, masks: list[Tensor], workers: int | None) -> list[Scores]:
    graph = scene.graph
    qualities = host.map_images(closure_quality, graph.parts, graph.split_pairs(scene.gap), masks, workers=workers)
    return [Scores(quality, quality) for quality in qualities]
