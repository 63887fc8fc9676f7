"""Training the region network on simulated prompts."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.energy import learned
from pml_torch.learning.settings import Settings
from pml_torch.learning.stage import Draws, GradientStage
from pml_torch.learning.store import Store, Table
from pml_torch.learning.views import View
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

MOST_PROMPTS = 16
BOX_SHARE, EXTRA_POINTS_SHARE = 0.15, 0.15


def seed_weights(overlap: Tensor, area: Tensor) -> Tensor:
    """[objects, n]: how often a seed of each object falls on each superpixel. Mixed superpixels seldom get one."""
    return (overlap / area).double() ** 4 * area**0.25


def simulate_prompts(scene: Scene, overlap: Tensor, known: Tensor, generator: torch.Generator) -> Seeds:
    """A prompt for each row of `overlap` [S, n]: mostly one point, else a box or several points of either kind."""
    graph, count = scene.graph, len(overlap)

    def chance(share: float) -> Tensor:
        return torch.rand(count, 1, generator=generator) < share

    def point(weights: Tensor) -> Tensor:
        return F.one_hot(torch.multinomial(weights + 1e-30, 1, generator=generator)[:, 0], len(graph)).bool()

    on_object = seed_weights(overlap, graph.area)
    purity = overlap / known.clamp_min(1e-3)
    inside = (purity >= purity.amax(1, keepdim=True) / 2)[..., None]
    low, high = graph.boxes[:, :2].where(inside, torch.inf).amin(1), graph.boxes[:, 2:].where(inside, 0).amax(1)
    jitter = 0.04 * (high - low).repeat(1, 2) * torch.randn(count, 4, generator=generator).clamp(-3, 3)
    has_box, has_more = chance(BOX_SHARE), chance(EXTRA_POINTS_SHARE)

    # Users put negative points on what could be mistaken for the object: nearby, and often another object.
    radius = ((2 * graph.centre - (low + high)[:, None]) / (high - low)[:, None]).square().sum(2)
    negative = point((purity < 0.1) * known.sqrt() / (1 + radius) ** 3 * (1 + 4 * purity.amax(0))) & (purity < 0.1)
    positive = point(on_object) & (~has_box | chance(0.2)) | point(on_object) & has_more & chance(0.6)
    negative &= has_more & chance(0.7) & ~positive
    return Seeds(positive, negative, (torch.cat([low, high], 1) + jitter) * has_box, prompted=True)


class PromptDraws(Draws):
    def __init__(self, scenes: Table, views: list[View], seed: int) -> None:
        super().__init__(views, seed)
        self.scenes = scenes

    def example(self, view: View, random: np.random.Generator) -> dict[str, Any]:
        entry = self.scenes[view]
        count = len(entry["overlap"])
        objects = torch.from_numpy(
            np.resize(random.permutation(count), min(MOST_PROMPTS, 3 * count + 1) if count else 0)
        )
        scene, generator = (
            Scene.from_tensors(entry["scene"], torch.device("cpu")),
            torch.Generator().manual_seed(int(random.integers(2**31))),
        )
        seeds = simulate_prompts(scene, entry["overlap"][objects], entry["known"], generator)
        return entry | {"objects": objects, "seeds": vars(seeds)}


class RegionStage(GradientStage):
    name = "regions"
    reads = ("contours",)

    def __init__(self, store: Store, views: list[View], settings: Settings) -> None:
        assert store.model.networks.regions is not None
        scenes = store.scenes(views)
        draws = PromptDraws(scenes, [view for view in views if len(scenes[view]["overlap"])], settings.seed)
        super().__init__(store.model, store.model.networks.regions, draws, settings)

    def loss(self, example: dict[str, Any]) -> Tensor:
        assert self.model.networks.regions is not None
        scene = self.model.predictor.encoded(Scene.from_tensors(example["scene"], self.device))
        overlap, known = example["overlap"], example["known"]
        logits = learned.beliefs(self.model.networks.regions, scene, Seeds(**example["seeds"]), self.model.workers)
        masks = _mask_loss(logits, overlap[example["objects"]], known).sum(1) / (MOST_PROMPTS / 2)
        return (masks.mean() + masks[-1]) / 2 + 0.5 * _local_loss(scene, overlap, known)


def _mask_loss(logits: Tensor, overlap: Tensor, known: Tensor) -> Tensor:
    """[passes, S]: soft IoU, and cross-entropy relative to the object's size, which keeps the logits graded."""
    belief, size = logits.sigmoid(), overlap.sum(1)
    shared = (belief * overlap).sum(2)
    entropy = (F.softplus(logits) @ known - (logits * overlap).sum(2)) / size
    return 1 - shared / (belief @ known + size - shared) + entropy.log1p()


def _local_loss(scene: Scene, overlap: Tensor, known: Tensor) -> Tensor:
    graph, encoding = scene.graph, scene.learned
    purity, trust = overlap / known.clamp_min(1e-3), known / graph.area
    covered, owner = purity.max(0)
    objectness = F.binary_cross_entropy_with_logits(encoding.objectness, covered.clamp_max(1), trust)
    share = (graph.area / overlap.sum(1)[owner]).sqrt().clamp_max(1)
    sizes = F.binary_cross_entropy_with_logits(encoding.share, share, covered * trust)

    # Pairs in the background teach nothing: it holds unlabelled objects.
    p, q = graph.edges.T
    either = torch.maximum(covered[p], covered[q])
    same = torch.minimum(purity[:, p], purity[:, q]).sum(0) / torch.maximum(purity[:, p], purity[:, q]).sum(
        0
    ).clamp_min(1e-3)
    weight = (either > 0.5) * trust[p] * trust[q] * (3 - 2 * same)
    affinity = F.binary_cross_entropy_with_logits(encoding.affinity, same, weight, reduction="sum") / (
        weight.sum() + 100
    )
    return objectness + sizes + 2 * affinity
