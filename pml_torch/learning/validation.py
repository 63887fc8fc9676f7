"""Recall on the validation images, and pictures of it, for TensorBoard."""

from typing import Any

import numpy as np
import torch
from lightning import Fabric
from tqdm import tqdm

from pml_torch.data.sample import Sample, Truth
from pml_torch.io.images import as_image, read_image
from pml_torch.metrics.partitions import Benchmark, measure
from pml_torch.metrics.recall import Recall, overlaps
from pml_torch.outputs.picture import overlay
from pml_torch.proposer import Proposer
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.proposals import Proposals

KS = [10, 100, 1000]
PICTURES = 4


def validate(
    model: Proposer, samples: list[Sample], fabric: Fabric, logger: Any, step: int
) -> tuple[dict[str, float], str]:
    """ABO and AR at each of `KS`, or F_op where the labels are partitions: by name, and as a line of text."""
    model.to(fabric.device)
    recall, benchmark = Recall(KS), Benchmark()
    mine = samples[fabric.global_rank :: fabric.world_size]
    for index, sample in enumerate(
        tqdm(mine, "validating", unit="image", disable=not fabric.is_global_zero, leave=False)
    ):
        truth = sample.truth()
        pixels = read_image(sample.path, truth.size).pixels
        if truth.partitions:
            benchmark.images.append(measure(to_numpy(model.hierarchy(as_image(pixels)).ucm2), truth.partitions))
            continue
        proposals = model.propose(as_image(pixels), max(KS)).to("cpu")
        iou = overlaps(proposals.rles(), truth)
        recall.add(iou)
        if index < PICTURES and iou.size and fabric.is_global_zero:
            picture = _comparison(pixels, truth, proposals, iou.argmax(axis=0).tolist())
            logger.experiment.add_image(f"truth | best matches | top ranks/{index}", picture, step, dataformats="HWC")
    for rows in (recall.rows, benchmark.images):
        rows[:] = [row for rank in range(fabric.world_size) for row in fabric.broadcast(rows, rank)]
    if benchmark.images:
        figures = {f"F_op {scale}": value for scale, value in benchmark.figures()["F_op"].items()}
    elif len(recall.best):
        curves = recall.curves()
        figures = {f"{name}@{k}": float(value) for name in ("ABO", "AR") for k, value in zip(KS, curves[name])}
    else:
        return {}, "the validation images have no objects"
    logged = {f"val/{name}": value for name, value in figures.items()}
    logger.log_metrics(logged, step)
    return logged, "  ".join(f"{name} {value:.3f}" for name, value in figures.items())


def _comparison(pixels: torch.Tensor, truth: Truth, proposals: Proposals, matches: list[int]) -> np.ndarray:
    rows = [truth.objects, proposals[matches].rles(), proposals[: len(matches)].rles()]
    return np.concatenate([np.asarray(overlay(pixels, masks)) for masks in rows], axis=1)
