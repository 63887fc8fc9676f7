"""Precision, recall, F1 and count error of final objects, matched one to one with the true ones."""

from dataclasses import dataclass, field

import numpy as np
import shapely
from pycocotools import mask as coco_mask
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from pml_torch.data.sample import Rle, Truth, decode
from pml_torch.errors import InputError

THRESHOLDS = np.arange(5, 10) / 10


@dataclass
class ObjectScores:
    """Pools images. Of a truth, only the kind "object" counts, and void pixels count for neither side."""

    counts: list[tuple[int, int]] = field(default_factory=list)  # found and true, an image
    matched: list[float] = field(default_factory=list)  # the IoU of each match

    def add(self, labels: np.ndarray, truth: Truth) -> None:
        """One image's `labels` [H, W], with 0 for none."""
        if labels.shape != tuple(truth.size):
            sizes = ("×".join(map(str, size[::-1])) for size in (labels.shape, truth.size))
            raise InputError("the labels have {} pixels, and their truth {}".format(*sizes))
        found = Truth.from_labels(np.where(decode(truth.void), 0, labels) if truth.void else labels).objects
        true = [mask for mask, kind in zip(truth.objects, truth.kinds) if kind == "object"]
        self.counts.append((len(found), len(true)))
        if found and true:
            self.matched += _matches(found, true).tolist()

    @property
    def totals(self) -> tuple[int, int]:
        """The numbers of objects found, and of true ones."""
        return sum(found for found, _ in self.counts), sum(true for _, true in self.counts)

    def figures(self) -> dict[str, float]:
        """`F1` is the mean over `THRESHOLDS`. `count_error` sums each image's absolute error, over the true total."""
        found, true = self.totals
        hits = (np.array(self.matched)[:, None] >= THRESHOLDS).sum(0)
        f1 = 2 * hits / max(found + true, 1)
        return {
            "precision@50": float(hits[0] / max(found, 1)),
            "recall@50": float(hits[0] / max(true, 1)),
            "F1@50": float(f1[0]),
            "F1": float(f1.mean()),
            "count_error": sum(abs(found - true) for found, true in self.counts) / max(true, 1),
        }


def _matches(found: list[Rle], true: list[Rle]) -> np.ndarray:
    """The IoUs of the matching with the greatest sum. Only masks whose boxes meet are compared."""
    rows, columns = shapely.STRtree(_boxes(found)).query(_boxes(true))
    iou = np.array([coco_mask.iou([true[row]], [found[column]], [0])[0, 0] for row, column in zip(rows, columns)])
    close = iou >= THRESHOLDS[0]
    pairs = sparse.csr_array((iou[close], (rows[close], columns[close])), (len(true), len(found)))
    # The solver must match every row, so each gets a column of its own that is worth next to nothing.
    weights = sparse.hstack([pairs, 1e-9 * sparse.eye_array(len(true))], "csr")
    chosen = weights[min_weight_full_bipartite_matching(weights, maximize=True)]
    return chosen[chosen >= THRESHOLDS[0]]


def _boxes(masks: list[Rle]) -> np.ndarray:
    x, y, width, height = coco_mask.toBbox(masks).T
    return shapely.box(x, y, x + width, y + height)
