"""Training the region network on simulated prompts."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.energy import learned
from pml_torch.learning.labels import PART, Labels, any_taught
from pml_torch.learning.prompting import lesson
from pml_torch.learning.settings import Settings
from pml_torch.learning.stage import Draws, GradientStage
from pml_torch.learning.store import Store, Table
from pml_torch.learning.views import View
from pml_torch.structures.graph import RegionGraph
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

MOST_PROMPTS = 40
DETAIL_SHARE = 0.5
NESTED_WEIGHT, NESTED_LOGITS, NESTED_GAIN = 0.25, (-3.0, 5.0), 1.5


class PromptDraws(Draws):
    def __init__(self, scenes: Table, views: list[View], details: bool, seed: int) -> None:
        super().__init__([view for view in views if len(scenes[view]["labels"]["kind"])], seed)
        self.scenes, self.details, self.any_taught = scenes, details, any_taught(views)

    def example(self, view: View, random: np.random.Generator) -> dict[str, Any]:
        entry, generator = self.scenes[view], torch.Generator().manual_seed(int(random.integers(2**31)))
        graph, labels = RegionGraph(**entry["scene"]["graph"]), Labels(**entry["labels"])
        # Beside a teacher's labels, a person's would teach that there are no details.
        details = self.details and labels.taught == self.any_taught
        count = min(MOST_PROMPTS, 3 * len(labels.kind) + 1)
        seeds, meant, nested = lesson(graph, labels, count, DETAIL_SHARE * details, generator)
        return entry | {"seeds": vars(seeds), "meant": meant, "nested": nested, "details": details}


class RegionStage(GradientStage):
    name = "regions"
    reads = ("contours",)

    def __init__(self, store: Store, views: list[View], settings: Settings) -> None:
        network = store.model.networks.regions
        assert network is not None
        draws = PromptDraws(store.scenes(views), views, network.details, settings.seed)
        super().__init__(store.model, network, draws, settings)

    def loss(self, example: dict[str, Any]) -> Tensor:
        assert self.model.networks.regions is not None
        scene = self.model.predictor.encoded(Scene.from_tensors(example["scene"], self.device))
        labels, meant, nested = Labels(**example["labels"]), example["meant"], example["nested"]
        logits = learned.beliefs(self.model.networks.regions, scene, Seeds(**example["seeds"]), self.model.workers)
        masks = _mask_loss(logits, labels.overlap[meant], labels.known).sum(1)
        others = _nested_loss(logits[-1], labels.overlap[nested], labels.known) @ (nested != meant).float()
        prompts = ((masks.mean() + masks[-1]) / 2 + NESTED_WEIGHT * others) / (MOST_PROMPTS / 2)
        return prompts + 0.5 * _seeding_loss(scene, labels, example["details"]) + _affinity_loss(scene, labels)


def _mask_loss(logits: Tensor, overlap: Tensor, known: Tensor) -> Tensor:
    """[..., S]: soft IoU, and cross-entropy relative to the object's size, which keeps the logits graded."""
    belief, size = logits.sigmoid(), overlap.sum(1)
    shared = (belief * overlap).sum(-1)
    entropy = (F.softplus(logits) @ known - (logits * overlap).sum(-1)) / size
    return 1 - shared / (belief @ known + size - shared) + entropy.log1p()


def _nested_loss(logits: Tensor, overlap: Tensor, known: Tensor) -> Tensor:
    """[S]: the loss at each mask's own best λ, which is where the cut's area reaches the mask's, as in equation 22."""
    falling, order = logits.detach().sort(dim=1, descending=True)
    crossing = (known[order].cumsum(1) < overlap.sum(1, keepdim=True)).sum(1, keepdim=True).clamp_max(len(known) - 1)
    sides = torch.cat([crossing, (crossing + 1).clamp_max(len(known) - 1)], 1)
    level = falling.gather(1, sides).mean(1, keepdim=True).clamp(*NESTED_LOGITS)
    return _mask_loss(NESTED_GAIN * (logits - level), overlap, known)


def _seeding_loss(scene: Scene, labels: Labels, details: bool) -> Tensor:
    """Where the objects are, and how small they and the details are."""
    area, encoding, trust = scene.graph.area, scene.learned, labels.known / scene.graph.area

    def size_loss(logits: Tensor, purity: Tensor) -> Tensor:
        covered, owner = (purity.where(purity < 0.5, 2 - labels.size[:, None] / labels.size.max())).max(0)
        share = (area / labels.size[owner]).sqrt().clamp_max(1)
        return F.binary_cross_entropy_with_logits(logits, share, covered.clamp_max(1) * trust)

    main = labels.purity * labels.main[:, None]
    judged = trust if labels.all_main else trust * labels.purity.amax(0)
    loss = F.binary_cross_entropy_with_logits(encoding.objectness, main.amax(0).clamp_max(1), judged)
    loss = loss + size_loss(encoding.share, main)
    return loss + 2 * size_loss(encoding.detail_share, labels.purity) if details else loss


def _affinity_loss(scene: Scene, labels: Labels) -> Tensor:
    """Neighbours belong together if a whole thing holds both. Pairs outside all of them teach nothing."""
    (p, q), trust = scene.graph.edges.T, labels.known / scene.graph.area
    purity = labels.purity * (labels.main | (labels.kind != PART))[:, None]
    one, other = purity[:, p], purity[:, q]
    either = torch.maximum(one, other)
    same = torch.minimum(one, other).sum(0) / either.sum(0).clamp_min(1e-3)
    weight = (either.amax(0) > 0.5) * trust[p] * trust[q] * (3 - 2 * same)
    entropy = F.binary_cross_entropy_with_logits(scene.learned.affinity, same, weight, reduction="sum")
    return entropy / (weight.sum() + 100)
