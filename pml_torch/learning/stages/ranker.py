"""Training the learned ranker on the pipeline's own candidates."""

import numpy as np
import torch
import torch.nn.functional as F
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from pml_torch.learning.settings import Settings
from pml_torch.learning.stage import Draws, GradientStage
from pml_torch.learning.store import Store, Table
from pml_torch.learning.views import View
from pml_torch.ranking.measures import describe
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.masks import area_shares
from pml_torch.structures.scene import Scene

DRAWN = 384  # candidates a draw


def best_iou(members: Tensor, overlap: Tensor, known: Tensor) -> Tensor:
    """[C, objects], from `members` [C, n], the objects' `overlap` [objects, n] and the `known` areas [n]."""
    masks = members.float()
    shared = masks @ overlap.T
    return shared / ((masks @ known)[:, None] + overlap.sum(1) - shared)


class CandidateDraws(Draws):
    def __init__(self, scenes: Table, candidates: Table, views: list[View], seed: int) -> None:
        super().__init__(views, seed)
        self.scenes, self.candidates = scenes, candidates

    def example(self, view: View, random: np.random.Generator) -> tuple[Tensor, ...]:
        scene, entry = Scene.from_tensors(self.scenes[view]["scene"], torch.device("cpu")), self.candidates[view]
        # Good masks are rare, so they are drawn more often and then weighted back, which keeps the scores calibrated.
        chance = to_numpy(entry["iou"]).astype(np.float64) ** 2 + 0.05
        rows = random.choice(len(chance), DRAWN, p=chance / chance.sum())
        members = torch.from_numpy(np.unpackbits(to_numpy(entry["members"])[rows], axis=1, count=len(scene.graph)))
        weight = torch.from_numpy(chance.mean() / chance[rows]).float()
        return (
            scene.features,
            area_shares(members, scene.graph.area)[0],
            entry["measures"][rows].float(),
            entry["iou"][rows],
            weight,
        )


class RankerStage(GradientStage):
    name = "ranker"
    reads = ("contours", "regions", "energy")

    def __init__(self, store: Store, views: list[View], settings: Settings) -> None:
        model, scenes = store.model, store.scenes(views)

        def compute(view: View) -> dict[str, Tensor]:
            entry = move_data_to_device(scenes[view], model.device)
            scene = model.predictor.encoded(Scene.from_tensors(entry["scene"], model.device))
            seeds = model.predictor.seeds(scene)
            (members,) = model.predictor.masks(scene, seeds)
            return {
                "members": torch.from_numpy(np.packbits(to_numpy(members), axis=1)),
                "measures": describe(scene, seeds, [members])[1][0].half(),
                "iou": F.pad(best_iou(members.to(model.device), entry["overlap"], entry["known"]), (1, 0))
                .amax(1)
                .clamp(0, 1),
            }

        candidates = store.derived("candidates", views, compute)
        views = [view for view in views if len(candidates[view]["iou"])]
        super().__init__(
            model, model.networks.ranker, CandidateDraws(scenes, candidates, views, settings.seed), settings
        )

    def loss(self, example: tuple[Tensor, ...]) -> Tensor:
        features, shares, measures, iou, weight = example
        # Half of a large object has a fair IoU and finds nothing, so masks are ranked by what AR would give them.
        targets = torch.stack([((iou - 0.4) / 0.6).clamp_min(0), iou], 1)
        logits = self.model.networks.ranker(features, shares, measures)
        return F.binary_cross_entropy_with_logits(logits, targets, weight[:, None])
