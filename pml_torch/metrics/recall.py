"""Average best overlap, recall and average recall of ranked masks, as the MCG benchmark defines them."""

from dataclasses import dataclass, field

import numpy as np
from pycocotools import mask as coco_mask

from pml_torch.data.sample import Rle, Truth

THRESHOLDS = np.arange(50, 100, 5) / 100


def overlaps(masks: list[Rle], truth: Truth, void_as_background: bool = False) -> np.ndarray:
    """IoU [masks, objects]. Unless it is background, void counts for neither side."""
    if not masks or not truth.objects:
        return np.zeros((len(masks), len(truth.objects)))
    void = [truth.void] if truth.void and not void_as_background else []
    areas = np.array([coco_mask.area(mask) for mask in masks], float)[:, None]
    # Against a "crowd", pycocotools divides the intersection by the first mask's area.
    shared = np.rint(coco_mask.iou(masks, truth.objects + void, [1] * (len(truth.objects) + len(void))) * areas)
    if void:
        shared, areas = shared[:, :-1], areas - shared[:, -1:]
    return shared / np.maximum(areas + [coco_mask.area(mask) for mask in truth.objects] - shared, 1)


@dataclass
class Recall:
    """Each object's best IoU among its image's top k masks, for each k of `ks`."""

    ks: list[int]
    rows: list[np.ndarray] = field(default_factory=list)  # [objects, ks] an image

    def add(self, iou: np.ndarray) -> None:
        """One image's `overlaps`, best mask first."""
        running = np.maximum.accumulate(np.pad(iou, ((1, 0), (0, 0))))
        self.rows.append(running[np.minimum(self.ks, len(iou))].T)

    @property
    def best(self) -> np.ndarray:
        """[objects, ks]."""
        return np.concatenate([np.zeros((0, len(self.ks))), *self.rows])

    def curves(self, objects: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        """Each measure at each k, as a mean over `objects`."""
        best = self.best[objects]
        found = (best[..., None] >= THRESHOLDS).mean(axis=0)
        return {"ABO": best.mean(axis=0), "AR": found.mean(axis=1), "recall50": found[:, 0], "recall70": found[:, 4]}
