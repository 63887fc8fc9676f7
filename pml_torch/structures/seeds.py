"""Seeds: each is a guess at which object is meant, and gives one energy (section 6 of the paper)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.regions import geodesics
from pml_torch.structures.scene import Scene

STEP_COST = 0.02  # of crossing any boundary, so that distance also grows inside an object
SEED_REACH = 1.0
BACKGROUND_WEIGHT = 0.1  # some seeds go where the network sees no object: it has not been shown every kind
MIXTURE_ROUNDS = 10


@dataclass
class Seeds:
    """S seeds over n superpixels. A seed is points, a box or both, or else a pair of colour distributions.

    In a batch, a row holds one location seed of each image.
    """

    positive: Tensor  # bool [S, n], superpixels that are on the object
    negative: Tensor  # bool [S, n], superpixels that are not
    box: Tensor  # [S, 4] x1 y1 x2 y2 at the working size; zeros for no box
    colour_odds: Tensor | None = None  # [S, n], the log likelihood ratio of foreground to background colour
    belief: Tensor | None = None  # [S, n], the region network's logit of "same object"
    prompted: bool = (
        False  # whether any may have a box or negative points: asking the tensors would wait for the device
    )

    @classmethod
    def at(cls, scene: Scene, superpixels: Tensor) -> "Seeds":
        """A location seed on each of `superpixels`, which is [S], or [images, S] in each image's own numbers."""
        graph = scene.graph
        own = torch.arange(len(graph) // graph.images, device=superpixels.device)
        positive = graph.joined(superpixels.expand(graph.images, -1)[..., None] == own)
        return cls(positive, torch.zeros_like(positive), scene.colour.new_zeros(len(positive), 4))

    def __len__(self) -> int:
        return len(self.positive)

    def __getitem__(self, rows: slice | Tensor) -> "Seeds":
        own: dict[str, Any] = {name: value[rows] for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **own)

    @property
    def has_box(self) -> Tensor:
        return self.box[:, 2] > self.box[:, 0]

    def inside_box(self, scene: Scene) -> Tensor:
        """[S, n]: the share of each superpixel's own box that lies in each seed's."""
        own, box = scene.graph.boxes, self.box[:, None]
        shared = torch.minimum(own[:, 2:], box[..., 2:]) - torch.maximum(own[:, :2], box[..., :2])
        return shared.clamp_min(0).prod(2) / (own[:, 2:] - own[:, :2]).prod(1)

    def anchor(self, scene: Scene) -> Tensor:
        """[images, S, n / images] rows that sum to 1: the seed's points or, with none, the middle of its box."""
        weights = self.positive.float()
        if self.prompted:
            middle = (-8 * self.box_radius(scene).square()).exp() * scene.graph.area
            in_box = self.inside_box(scene) * (middle + 1e-6)
            weights = torch.where(self.positive.any(1, keepdim=True), weights, in_box)
        return F.normalize(scene.graph.by_image(weights), p=1, dim=2)

    def box_radius(self, scene: Scene) -> Tensor:
        """[S, n]: 0 at the middle of a seed's box, 1 on its sides, and at most 2."""
        low, high = self.box[:, None, :2], self.box[:, None, 2:]
        return ((2 * scene.graph.centre - low - high).abs() / (high - low).clamp_min(1)).amax(2).clamp_max(2)


def crossing_cost(scene: Scene) -> Tensor:
    """[m]: near 1 between objects and near 0 within one."""
    return STEP_COST + (scene.ucm if scene.encoding is None else torch.sigmoid(-scene.encoding.affinity.detach()))


def location_seeds(scene: Scene, count: int | None, workers: int | None = None) -> Seeds:
    """`count` seeds spread over the likely objects, with None one on every superpixel, and with 0 a blank one."""
    if count == 0:
        return Seeds.at(scene, torch.full((1,), -1, device=scene.ucm.device))
    if count is None:
        return Seeds.at(scene, torch.arange(len(scene.graph) // scene.graph.images, device=scene.ucm.device))
    weight = scene.graph.area.sqrt()
    if scene.encoding is not None:
        # A small object has few superpixels to be hit by, so each of them weighs more.
        weight = (scene.encoding.objectness.sigmoid() + BACKGROUND_WEIGHT) * scene.encoding.share.sigmoid().sqrt()
    return Seeds.at(
        scene, geodesics.farthest_points(scene.graph, crossing_cost(scene), weight, count, SEED_REACH, workers)
    )


def colour_seeds(scene: Scene, components: int) -> Seeds:
    """A seed for each ordered pair of the components of a Gaussian mixture of the image's colours."""
    density = _mixture_log_density(scene.colour, scene.graph.area, components)
    distinct = ~torch.eye(components, dtype=torch.bool, device=density.device)
    odds = (density[:, None] - density[None])[distinct]
    nowhere = torch.zeros_like(odds, dtype=torch.bool)
    return Seeds(nowhere, nowhere, odds.new_zeros(len(odds), 4), colour_odds=odds)


def _mixture_log_density(colour: Tensor, area: Tensor, components: int) -> Tensor:
    """[components, n], by EM on area-weighted colours [n, 3] from a farthest-point start, which needs no randomness."""
    gaps = torch.cdist((area @ colour / area.sum())[None], colour)
    for _ in range(components - 1):
        farthest = (gaps.amin(0) * area.sqrt()).argmax()
        gaps = torch.cat([gaps, torch.cdist(colour[farthest][None], colour)])
    density, log_prior = -gaps.square(), gaps.new_zeros(components, 1)
    for _ in range(MIXTURE_ROUNDS):
        mass = (density + log_prior).softmax(0) * area + 1e-6
        total = mass.sum(1, keepdim=True)
        offset = colour - (mass @ colour / total)[:, None]  # [components, n, 3]
        covariance = (offset * (mass / total)[..., None]).mT @ offset + 4 * torch.eye(3, device=colour.device)
        squared = (offset @ torch.linalg.inv(covariance) * offset).sum(2)
        density, log_prior = -0.5 * (squared + torch.logdet(covariance)[:, None]), total.log()
    return density
