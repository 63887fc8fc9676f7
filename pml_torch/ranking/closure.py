"""Ranking with no network: by how much of a mask's outline the UCM backs."""

import torch
from torch import Tensor

from pml_torch.candidates import boundary_sums, mask_areas
from pml_torch.cues.grouping import contour_gap
from pml_torch.scene import Scene


def closure_quality(scene: Scene, members: Tensor, workers: int | None = None) -> Tensor:
    """[C] from 0 to 1. It falls with the gap G(x, y) over √area, which does not depend on a shape's size."""
    graph = scene.graph
    gap = boundary_sums(members, graph, contour_gap(scene)[:, None], workers)[:, 0] + mask_areas(members, graph.border)
    return torch.reciprocal(1 + gap / (2 * mask_areas(members, graph.area).sqrt())).float()
