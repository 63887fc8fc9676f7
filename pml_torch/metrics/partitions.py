"""Measures of a hierarchy against several annotators' partitions, as the BSDS500 and SEISM benchmarks have them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array, csgraph

from pml_torch.io.ucm import partition
from pml_torch.runtime.jit import Array

THRESHOLDS = np.arange(1, 100) / 100
OBJECT, PART, PART_WEIGHT, CANDIDATE_AREA = 0.9, 0.25, 0.1, 0.99
PRECISION, RECALL, COVERING, PRI, VOI, ANNOTATORS = range(6)


def measure(ucm2: Array, truths: list[Array], thresholds: Array = THRESHOLDS) -> Array:
    """[thresholds, 6]: F_op's precision and recall, covering, PRI, VOI in bits, and the number of annotators."""
    finest = partition(ucm2, thresholds.min())
    count = finest.max() + 1
    ends = np.concatenate(
        [[finest[:-1].ravel(), finest[1:].ravel()], [finest[:, :-1].ravel(), finest[:, 1:].ravel()]], 1
    )
    levels = np.concatenate([ucm2[2:-1:2, 1::2].ravel(), ucm2[1::2, 2:-1:2].ravel()])[ends[0] != ends[1]]
    ends = ends[:, ends[0] != ends[1]]
    tables = []
    for truth in truths:
        segments = np.unique(truth, return_inverse=True)[1].ravel()
        size = segments.max() + 1
        tables.append(np.bincount(finest.ravel() * size + segments, minlength=count * size).reshape(count, size))

    rows, known = [], {}
    for threshold in thresholds:
        opened = levels <= threshold
        if (key := opened.sum()) not in known:
            group = csgraph.connected_components(coo_array((opened[opened], ends[:, opened]), (count, count)))[1]
            grouping = coo_array((np.ones(count), (group, np.arange(count)))).tocsr()
            shared = [grouping @ table for table in tables]
            known[key] = [*_objects_and_parts(shared), *np.mean([_classical(s) for s in shared], axis=0), len(shared)]
        rows.append(known[key])
    return np.array(rows)


def _candidates(areas: Array) -> Array:
    """The regions, largest first, that start before nearly all of the image is covered."""
    order = np.argsort(areas, kind="stable")[::-1]
    chosen = np.empty(len(areas), bool)
    chosen[order] = (areas[order].cumsum() - areas[order]) / areas.sum() < CANDIDATE_AREA
    return chosen


def _objects_and_parts(tables: list[Array]) -> tuple[float, float]:
    """Each table holds the pixels that each region shares with each segment of one annotator."""
    shared, areas = np.hstack(tables), tables[0].sum(1)
    ours, theirs = _candidates(areas), np.concatenate([_candidates(table.sum(0)) for table in tables])
    p, r, both = shared / areas[:, None], shared / shared.sum(0), np.outer(ours, theirs)
    objects = both & (p >= OBJECT) & (r >= OBJECT)

    def score(axis: int, inside: Array, covered: Array, annotators: int) -> Array:
        is_part = (both & (inside >= OBJECT) & (covered >= PART)).any(axis)
        fragments = (inside * ((covered >= OBJECT) & (inside < OBJECT))).sum(axis) / annotators
        return np.where(objects.any(axis), 1, np.where(is_part, PART_WEIGHT, fragments))

    return score(1, p, r, len(tables))[ours].mean(), score(0, r, p, 1)[theirs].mean()


def _classical(shared: Array) -> tuple[float, float, float]:
    """The covering of one annotator's segments, the Rand index and the variation of information."""
    ours, theirs, total = shared.sum(1), shared.sum(0), shared.sum()
    covering = (shared / (ours[:, None] + theirs - shared)).max(0) @ theirs / total
    rand = 1 - (ours @ ours + theirs @ theirs - 2 * np.square(shared).sum()) / max(total * (total - 1), 1)
    entropies = [-(share := part[part > 0] / total) @ np.log2(share) for part in (shared, ours, theirs)]
    return covering, rand, 2 * entropies[0] - entropies[1] - entropies[2]


def f_measure(rows: Array) -> Array:
    precision, recall = rows[..., PRECISION], rows[..., RECALL]
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


@dataclass
class Benchmark:
    images: list[Array] = field(default_factory=list)  # each from `measure`

    def figures(self) -> dict[str, dict[str, float]]:
        """Each measure at the data set's best threshold (ODS), and at each image's own (OIS)."""
        rows = np.array(self.images)  # [images, thresholds, 6]
        annotators = rows[:, 0, ANNOTATORS]
        measures = {
            "F_op": (f_measure, None),
            "covering": (lambda rows: rows[..., COVERING], annotators),
            "PRI": (lambda rows: rows[..., PRI], None),
            "VOI": (lambda rows: -rows[..., VOI], None),
        }
        figures = {}
        for name, (merit, weights) in measures.items():
            own_best = rows[np.arange(len(rows)), merit(rows).argmax(1)]
            ods, ois = (abs(float(merit(np.average(part, 0, weights)).max())) for part in (rows, own_best))
            figures[name] = {"ODS": ods, "OIS": ois}
        return figures
