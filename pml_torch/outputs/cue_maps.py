"""What the energy sees in an image, as grey pictures."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pml_torch.energy.energy import Energy
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.scene import Scene


class CueMap(NamedTuple):
    title: str
    meaning: str
    levels: np.ndarray  # uint8 [h, w]


def cue_maps(scene: Scene, energy: Energy) -> list[CueMap]:
    graph = scene.graph
    meaning = "The brighter a boundary, the longer it lasts as superpixels are merged."
    maps = [_map("contours", meaning, graph.paint_edges(scene.ucm))]
    if scene.encoding is not None:
        meaning = "The brighter a superpixel, the likelier it lies on an object."
        maps.append(_map("objectness", meaning, scene.encoding.objectness.sigmoid()[graph.labels]))
    for name, cost in zip(energy.names, energy.pairwise_features(scene)):
        if cost.any():
            # Some cues grow with a boundary's length; per pixel they all lie in [0, 1].
            cost = cost / graph.length if cost.max() > 1.01 else cost
            meaning = f"The brighter a boundary, the less the cue “{name}” charges a mask for ending there."
            maps.append(_map(f"cue: {name}", meaning, graph.paint_edges(1 - cost / cost.max())))
    return maps


def _map(title: str, meaning: str, values: Tensor) -> CueMap:
    return CueMap(title, meaning, to_numpy((255 * values).clamp(0, 255).to(torch.uint8)))
