"""Cues that tell the energy which object a seed means (section 6 of the paper, and a learned one)."""

import math

import torch
from torch import Tensor

from pml_torch.energy.cue import Cue
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds


class Location(Cue):
    """A pixel costs the farthest that its superpixel's box gets from the seed, in image diagonals."""

    def unary(self, scene: Scene, seeds: Seeds) -> Tensor | None:
        if seeds.colour_odds is not None:
            return None
        graph = scene.graph
        x, y = (seeds.anchor(scene) @ graph.tables(graph.centre))[..., None].unbind(2)
        left, top, right, bottom = graph.tables(graph.boxes)[:, None].unbind(3)
        farthest = torch.hypot(torch.maximum(x - left, right - x), torch.maximum(y - top, bottom - y))
        return graph.joined(farthest) * (graph.area / math.hypot(*graph.size))


class ColourSeed(Cue):
    """A pixel costs the probability that its colour is the seed's background."""

    def unary(self, scene: Scene, seeds: Seeds) -> Tensor | None:
        return None if seeds.colour_odds is None else scene.graph.area * torch.sigmoid(-seeds.colour_odds)


class SameObject(Cue):
    """A pixel costs the probability that it is not on the seed's object."""

    def unary(self, scene: Scene, seeds: Seeds) -> Tensor | None:
        return None if seeds.belief is None else scene.graph.area * torch.sigmoid(-seeds.belief)
