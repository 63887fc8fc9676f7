"""The options that `propose` and `evaluate` share."""

import argparse
import os

import torch

from pml_torch import checkpoint
from pml_torch.data import bsds, coco, folder, voc
from pml_torch.data.sample import Sample
from pml_torch.proposer import Proposer


def load_model(arguments: argparse.Namespace) -> Proposer:
    device = None
    if arguments.gpu or torch.cuda.is_available():
        local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        device = f"cuda:{local_rank % max(1, torch.cuda.device_count())}"
    model = checkpoint.load(arguments.model, device, arguments.backbone_dir, ranker=arguments.ranker)
    model.workers, model.solver = arguments.workers, arguments.solver
    return model


def labelled_set(arguments: argparse.Namespace) -> list[Sample] | None:
    for root, reader in (
        (arguments.voc, voc),
        (arguments.coco, coco),
        (arguments.folder, folder),
        (arguments.bsds, bsds),
    ):
        if root:
            return reader.samples(root, arguments.split)
    return None
