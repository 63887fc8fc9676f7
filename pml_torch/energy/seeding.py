"""Where seeds are put when no user says (section 6 of the paper)."""

import torch
from torch import Tensor

from pml_torch.energy import geodesics
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

SEED_REACH = 1.0
BACKGROUND_WEIGHT = 0.1  # some seeds go where the network sees no object: it has not been shown every kind
MIXTURE_ROUNDS = 10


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
    return Seeds.at(scene, geodesics.farthest_points(scene, weight, count, SEED_REACH, workers))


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
