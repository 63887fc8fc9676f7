"""Masks for points and boxes, on an image that is prepared once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from pml_torch.cuts.solve import parametric_min_cut
from pml_torch.errors import InputError
from pml_torch.inference.components import nested_cuts
from pml_torch.inference.predictor import Predictor
from pml_torch.io.image import Image
from pml_torch.ranking.closure import closure_quality
from pml_torch.regions.resampling import resize_labels
from pml_torch.runtime import host
from pml_torch.structures.masks import distinct, mask_boxes
from pml_torch.structures.proposals import Proposals
from pml_torch.structures.seeds import Seeds
from pml_torch.structures.suppression import select
from pml_torch.structures.tile import Tile

AREA_STEP = 0.04
DIVERSITY = 0.3


class PreparedImage:
    """What `Proposer.prepare` returns. Coordinates are x, y in the original image's pixels."""

    def __init__(self, predictor: Predictor, image: Image) -> None:
        self.predictor, self.size = predictor, image.size
        self.tile = Tile.whole(image.pixels, predictor.config.working_size(*image.size), image.size)
        with predictor.networks.inference():
            self.scene, self._energy = predictor.observe(self.tile.pixels), predictor.networks.energy.weighted()
            self._edge_weights = host.to_host(self._energy.edge_weights(self.scene))
        (self._graph,), nothing = self.scene.graph.parts, self._edge_weights[:0]
        labels = resize_labels(self._graph.labels, image.size, predictor.workers)
        self._blank = Proposals(labels, nothing.bool().view(0, len(self._graph)), nothing, nothing)
        self._area = self._blank.superpixel_extents()[0]
        self._answer = self._blank.to(predictor.networks.device)

    @torch.compiler.disable
    def prompt(self, points: Any = (), negative_points: Any = (), box: Sequence[float] | None = None) -> Proposals:
        """The nested masks that hold `points` [k, 2], avoid `negative_points` [k, 2] and fit `box` (x1, y1, x2, y2)."""
        predictor, graph = self.predictor, self._graph
        with predictor.networks.inference():
            seed = predictor.believed(self.scene, self._seed(points, negative_points, box))
            unary, span = host.to_host(self._energy.unary(self.scene, seed)[0]), self._energy.lambda_range(seed)
            thresholds = parametric_min_cut(
                graph.edges, self._edge_weights, unary, graph.area, span, 1, predictor.solver
            )
            members = nested_cuts(thresholds, graph.area, AREA_STEP)
            members = members[distinct(members, self._area, largest_share=1)]
            quality = host.finite(self._quality(seed, members))
            rows, scores = select(members, graph.area, graph.boxes, quality, len(members), DIVERSITY)
        columns = (
            host.to_device(column, predictor.networks.device) for column in (members[rows], scores, quality[rows])
        )
        return self._answer.with_masks(*columns)

    def _quality(self, seed: Seeds, members: Tensor) -> Tensor:
        """The IoU to expect under the region network's belief, tempered by the fit to a box."""
        graph = self._graph
        if seed.belief is None:
            quality = closure_quality(graph, host.to_host(self.scene.gap), members, 1)
        else:
            believed = host.to_host(seed.belief[0].sigmoid()) * graph.area
            shared, area = (members.float() @ torch.stack([believed, graph.area], 1)).T
            quality = shared / (area + believed.sum() - shared)
        if seed.has_box.any():
            quality = quality * box_iou(mask_boxes(members, graph.boxes), host.to_host(seed.box))[:, 0].sqrt()
        return quality

    def _seed(self, points: Any, negative_points: Any, box: Any) -> Seeds:
        (height, width), device = self.size, self.predictor.networks.device
        positive, negative = _rows(points, 2, "points"), _rows(negative_points, 2, "negative points")
        boxes = [] if box is None else _rows(box, 4, "the box")
        if len(boxes) > 1:
            raise InputError(f"a prompt is for one object and takes one box, not {len(boxes)}: make a call for each")
        if not (positive or boxes):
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
                superpixel = int(self._blank.superpixels[int(y), int(x)])
                if side == 0 and not (x1 <= x <= x2 and y1 <= y <= y2):
                    raise InputError(f"the point ({x:g}, {y:g}) contradicts the box, which does not hold it")
                if side == 1 and marks[0, 0, superpixel]:
                    raise InputError(
                        f"the negative point ({x:g}, {y:g}) contradicts a positive one in the same superpixel"
                    )
                marks[side, 0, superpixel] = True
        corners = [max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)]
        working = [side * scale * len(boxes) for side, scale in zip(corners, self.tile.scale * 2)]
        return Seeds(marks[0], marks[1], torch.tensor([working], device=device), marks.new_zeros(1), prompted=True)


def _rows(values: Any, length: int, what: str) -> list[list[float]]:
    try:
        table = torch.as_tensor(values, dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers, {length} to a row") from error
    if table.numel() and (table.shape[-1:] != (length,) or not math.isfinite(table.sum())):
        raise InputError(f"{what} must be finite numbers, {length} to a row, not {values}")
    if math.prod(table.shape[:-2]) > 1:
        raise InputError(f"{what} of shape {list(table.shape)} would be several prompts: make a call for each")
    return table.reshape(-1, length).tolist()
