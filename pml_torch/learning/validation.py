"""Recall on the validation images, and pictures of it, for TensorBoard."""

from typing import Any

import numpy as np
import torch

from pml_torch.data.sample import Sample, Truth
from pml_torch.learning.team import Team
from pml_torch.metrics.partitions import Benchmark, measure
from pml_torch.metrics.recall import Recall, overlaps
from pml_torch.outputs.picture import overlay
from pml_torch.proposer import Proposer
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.proposals import Proposals

KS = [10, 100, 1000]
PICTURES = 4


def validate(
    model: Proposer, samples: list[Sample], team: Team, logger: Any, step: int
) -> tuple[dict[str, float], str]:
    """ABO and AR at each of `KS`, and F_op where the labels are partitions: by name, and as a line of text."""
    model.to(team.device)

    def score(index: int) -> tuple[Recall, Benchmark]:
        recall, benchmark, truth = Recall(KS), Benchmark(), samples[index].truth()
        image = samples[index].image(model.config.selection)
        if truth.partitions:
            benchmark.images.append(measure(to_numpy(model.hierarchy(image).ucm2), truth.partitions))
            return recall, benchmark
        proposals = model.propose(image, max(KS)).to("cpu")
        iou = overlaps(proposals.rles(), truth)
        recall.add(iou)
        if index < PICTURES * team.size and iou.size and team.is_first:
            picture = _comparison(image.pixels, truth, proposals, iou.argmax(axis=0).tolist())
            logger.experiment.add_image(f"truth | best matches | top ranks/{index}", picture, step, dataformats="HWC")
        return recall, benchmark

    recall, benchmark, figures = Recall(KS), Benchmark(), dict[str, float]()
    for own_recall, own_benchmark in team.map(score, range(len(samples)), "validating"):
        recall.rows += own_recall.rows
        benchmark.images += own_benchmark.images
    if len(recall.best):
        curves = recall.curves()
        figures |= {f"{name}@{k}": float(value) for name in ("ABO", "AR") for k, value in zip(KS, curves[name])}
    if benchmark.images:
        figures |= {f"F_op {scale}": value for scale, value in benchmark.figures()["F_op"].items()}
    if not figures:
        return {}, "the validation images have no objects"
    logged = {f"val/{name}": value for name, value in figures.items()}
    logger.log_metrics(logged, step)
    return logged, "  ".join(f"{name} {value:.3f}" for name, value in figures.items())


def _comparison(pixels: torch.Tensor, truth: Truth, proposals: Proposals, matches: list[int]) -> np.ndarray:
    rows = [truth.objects, proposals[matches].rles(), proposals[: len(matches)].rles()]
    return np.concatenate([np.asarray(overlay(pixels, masks)) for masks in rows], axis=1)
