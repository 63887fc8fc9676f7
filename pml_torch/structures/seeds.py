"""Seeds: each is a guess at which object is meant, and gives one energy (section 6 of the paper)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pml_torch.structures.scene import Scene


@dataclass(frozen=True, eq=False)
class Seeds:
    """S seeds over n superpixels. A seed is points, a box or both, or else a pair of colour distributions.

    In a batch, a row holds one location seed of each image.
    """

    positive: Tensor  # bool [S, n], superpixels that are on the object
    negative: Tensor  # bool [S, n], superpixels that are not
    box: Tensor  # [S, 4] x1 y1 x2 y2 at the working size; zeros for no box
    detail: Tensor  # bool [S], whether each asks for the smallest thing where it is, and not the whole object
    colour_odds: Tensor | None = None  # [S, n], the log likelihood ratio of foreground to background colour
    belief: Tensor | None = None  # [S, n], the region network's logit of "same object"
    # Whether any may have a box or negative points: asking the tensors would wait for the device.
    prompted: bool = False

    @classmethod
    def at(cls, scene: Scene, superpixels: Tensor, detail: Tensor | None = None) -> "Seeds":
        """A location seed on each of `superpixels`, which is [S], or [images, S] in each image's own numbers."""
        graph = scene.graph
        own = torch.arange(len(graph) // graph.images, device=superpixels.device)
        positive = graph.joined(superpixels.expand(graph.images, -1)[..., None] == own)
        detail = positive.new_zeros(len(positive)) if detail is None else detail
        return cls(positive, torch.zeros_like(positive), scene.colour.new_zeros(len(positive), 4), detail)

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
