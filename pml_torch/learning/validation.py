"""Recall on the validation images, and pictures of it, for TensorBoard."""

from typing import Any

import numpy as np
import torch
from lightning import Fabric
from tqdm import tqdm

from pml_torch.data.sample import Sample, Truth
from pml_torch.formats.picture import overlay
from pml_torch.images import as_image, read_image
from pml_torch.metrics.recall import Recall, overlaps
from pml_torch.proposals import Proposals
from pml_torch.proposer import Proposer

KS = [10, 100, 1000]
PICTURES = 4


def validate(
    model: Proposer, samples: list[Sample], fabric: Fabric, logger: Any, step: int
) -> tuple[dict[str, float], str]:
    """ABO and AR at each of `KS`, by name and as a line of text."""
    model.to(fabric.device)
    recall = Recall(KS)
    mine = samples[fabric.global_rank :: fabric.world_size]
    for index, sample in enumerate(
        tqdm(mine, "validating", unit="image", disable=not fabric.is_global_zero, leave=False)
    ):
        truth = sample.truth()
        pixels = read_image(sample.path, truth.size)
        proposals = model.propose(as_image(pixels), max(KS)).to("cpu")
        iou = overlaps(proposals.rles(), truth)
        recall.add(iou)
        if index < PICTURES and iou.size and fabric.is_global_zero:
            picture = _comparison(pixels, truth, proposals, iou.argmax(axis=0).tolist())
            logger.experiment.add_image(f"truth | best matches | top ranks/{index}", picture, step, dataformats="HWC")
    recall.rows = [row for rank in range(fabric.world_size) for row in fabric.broadcast(recall.rows, rank)]
    if not len(recall.best):
        return {}, "the validation images have no objects"
    curves = recall.curves()
    figures = {f"{name}@{k}": float(value) for name in ("ABO", "AR") for k, value in zip(KS, curves[name])}
    logged = {f"val/{name}": value for name, value in figures.items()}
    logger.log_metrics(logged, step)
    return logged, "  ".join(f"{name} {value:.3f}" for name, value in figures.items())


def _comparison(pixels: torch.Tensor, truth: Truth, proposals: Proposals, matches: list[int]) -> np.ndarray:
    rows = [truth.objects, proposals[matches].rles(), proposals[: len(matches)].rles()]
    return np.concatenate([np.asarray(overlay(pixels, masks)) for masks in rows], axis=1)
