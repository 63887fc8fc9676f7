"""Where seeds are put when no user says (section 6 of the paper)."""

import torch
from torch import Tensor

from pml_torch.energy import geodesics
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

SEED_REACH, DETAIL_REACH = 1.0, 0.5  # the distances beyond which a seed is no better for being far from the others
BACKGROUND_WEIGHT = 0.1  # some seeds go where the network sees no object: it has not been shown every kind
MIXTURE_ROUNDS = 10


def location_seeds(scene: Scene, count: int | None, details: float = 0.0, workers: int | None = None) -> Seeds:
    """`count` seeds spread over the likely objects, with None one on every superpixel, and with 0 a blank one.

    The share `details` of them go where small things of any kind are likely, and ask for those.
    """
    if count == 0:
        return Seeds.at(scene, torch.full((1,), -1, device=scene.ucm.device))
    if count is None:
        return Seeds.at(scene, torch.arange(len(scene.graph) // scene.graph.images, device=scene.ucm.device))
    if scene.encoding is None:
        return Seeds.at(scene, geodesics.farthest_points(scene, scene.graph.area.sqrt(), count, SEED_REACH, workers))
    # A small object has few superpixels to be hit by, so each of them weighs more.
    encoding, detailed = scene.encoding, round(details * count)
    weight = (encoding.objectness.sigmoid() + BACKGROUND_WEIGHT) * encoding.share.sigmoid().sqrt()
    wholes = geodesics.farthest_points(scene, weight, count - detailed, SEED_REACH, workers)
    if not detailed:
        return Seeds.at(scene, wholes)
    small = geodesics.farthest_points(scene, encoding.detail_share.sigmoid(), detailed, DETAIL_REACH, workers)
    places = torch.cat([wholes, small], 1)
    return Seeds.at(scene, places, torch.arange(places.shape[1], device=places.device) >= wholes.shape[1])


def colour_seeds(scene: Scene, components: int) -> Seeds:
    """A seed for each ordered pair of the components of a Gaussian mixture of the image's colours."""
    density = _mixture_log_density(scene.colour, scene.graph.area, components)
    distinct = ~torch.eye(components, dtype=torch.bool, device=density.device)
    odds = (density[:, None] - density[None])[distinct]
    nowhere = torch.zeros_like(odds, dtype=torch.bool)
    return Seeds(nowhere, nowhere, odds.new_zeros(len(odds), 4), nowhere[:, 0], colour_odds=odds)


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
