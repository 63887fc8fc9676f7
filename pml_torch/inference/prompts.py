"""Masks for points and boxes, on an image that is prepared once."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from pml_torch.cuts.solve import parametric_min_cut
from pml_torch.energy.grouping import contour_gap
from pml_torch.errors import InputError
from pml_torch.inference import candidates
from pml_torch.ranking.closure import closure_quality
from pml_torch.ranking.ordering import select
from pml_torch.regions.resampling import resize_labels
from pml_torch.structures.proposals import Proposals
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

if TYPE_CHECKING:
    from pml_torch.proposer import Proposer

AREA_STEP = 0.04
DIVERSITY = 0.3


class PreparedImage:
    """What `Proposer.prepare` returns. Coordinates are x, y in the original image's pixels."""

    def __init__(self, model: "Proposer", scene: Scene, size: tuple[int, int]) -> None:
        self.model, self.scene, self.size = model, scene, size
        self._edge_weights = model.energy.edge_weights(scene)
        labels, nothing = resize_labels(scene.graph.labels, size, model.workers), scene.ucm[:0]
        self._blank = Proposals(labels, nothing.bool().view(0, len(scene.graph)), nothing, nothing)
        self._area = self._blank.superpixel_extents()[0]

    def prompt(self, points: Any = (), negative_points: Any = (), box: Sequence[float] | None = None) -> Proposals:
        """The nested masks that hold `points` [k, 2], avoid `negative_points` [k, 2] and fit `box` (x1, y1, x2, y2)."""
        model, scene, graph = self.model, self.scene, self.scene.graph
        with model.inference():
            seed = model.believed(scene, self._seed(points, negative_points, box))
            unary, span = model.energy.unary(scene, seed)[0], model.energy.lambda_range(seed)
            thresholds = parametric_min_cut(graph.edges, self._edge_weights, unary, graph.area, span, 1, model.solver)
            members = candidates.nested_cuts(thresholds, graph.area, AREA_STEP)
            members = members[candidates.distinct(members, self._area, largest_share=1)]
            quality = self._quality(seed, members)
            rows, scores = select(members, graph.area, graph.boxes, quality, len(members), DIVERSITY)
        return self._blank.with_masks(members[rows], scores, quality[rows])

    def _quality(self, seed: Seeds, members: Tensor) -> Tensor:
        """The IoU to expect under the region network's belief, tempered by the fit to a box."""
        graph = self.scene.graph
        if seed.belief is None:
            quality = closure_quality(graph, contour_gap(self.scene), members, 1)
        else:
            believed = seed.belief[0].sigmoid() * graph.area
            shared, area = (members.float() @ torch.stack([believed, graph.area], 1)).T
            quality = shared / (area + believed.sum() - shared)
        if seed.has_box.any():
            quality = quality * box_iou(candidates.mask_boxes(members, graph.boxes), seed.box)[:, 0].sqrt()
        return quality

    def _seed(self, points: Any, negative_points: Any, box: Any) -> Seeds:
        (height, width), device = self.size, self.model.device
        positive, negative = _rows(points, 2, "points"), _rows(negative_points, 2, "negative points")
        boxes = [] if box is None else _rows(box, 4, "the box")
        if len(boxes) > 1 or not (positive or boxes):
            raise InputError("a prompt needs a point on the object, or one box, or both")
        x1, y1, x2, y2 = boxes[0] if boxes else (0, 0, width, height)
        if not (x1 < x2 and y1 < y2):
            raise InputError(f"the box {boxes[0]} is reversed or empty: give x1, y1, x2, y2 with x1 < x2 and y1 < y2")
        if x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
            raise InputError(f"the box {boxes[0]} is outside the {width}×{height} image")

        marks = torch.zeros(2, 1, len(self.scene.graph), dtype=torch.bool, device=device)
        for side, clicks in enumerate((positive, negative)):
            for x, y in clicks:
                if not (0 <= x < width and 0 <= y < height):
                    raise InputError(f"the point ({x:g}, {y:g}) is outside the {width}×{height} image")
                superpixel = self._blank.superpixels[int(y), int(x)]
                if side == 0 and not (x1 <= x <= x2 and y1 <= y <= y2):
                    raise InputError(f"the point ({x:g}, {y:g}) contradicts the box, which does not hold it")
                if side == 1 and marks[0, 0, superpixel]:
                    raise InputError(
                        f"the negative point ({x:g}, {y:g}) contradicts a positive one in the same superpixel"
                    )
                marks[side, 0, superpixel] = True
        corners = torch.tensor([[x1 / width, y1 / height, x2 / width, y2 / height]], device=device).clamp(0, 1)
        working = torch.tensor(self.scene.graph.labels.shape[::-1] * 2, device=device)
        return Seeds(marks[0], marks[1], corners * working * len(boxes), prompted=True)


def _rows(values: Any, length: int, what: str) -> list[list[float]]:
    try:
        table = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, {length} to a row") from error
    if table.numel() and (table.shape[-1:] != (length,) or not math.isfinite(table.sum())):
        raise InputError(f"{what} must be finite numbers, {length} to a row, not {values}")
    return table.reshape(-1, length).tolist()
