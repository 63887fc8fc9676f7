"""The meaning of the options that commands share."""

import argparse

import torch

from pml_torch.checkpoint import checked_device
from pml_torch.data import bsds, coco, folder, voc
from pml_torch.data.sample import Sample
from pml_torch.errors import InputError
from pml_torch.io.selection import Selection
from pml_torch.runtime import cluster

SETS = {"voc": voc, "coco": coco, "folder": folder, "bsds": bsds}


def claim_device(arguments: argparse.Namespace) -> torch.device:
    """Take this process's share of the cores, and return its GPU or else the CPU."""
    place = cluster.place()
    if place.cores:
        torch.set_num_threads(place.cores)  # which the cut workers follow
    on_gpu = arguments.gpu or torch.cuda.is_available()
    return checked_device(f"cuda:{place.local_rank % max(1, torch.cuda.device_count())}" if on_gpu else "cpu")


def selection(arguments: argparse.Namespace) -> Selection:
    return Selection.of(arguments.channels, arguments.plane, arguments.project)


def data_set(arguments: argparse.Namespace, labelled: bool) -> list[Sample] | None:
    """The set that an option names, if the command has such options and one is given."""
    for option, reader in SETS.items():
        if root := getattr(arguments, option, None):
            samples = reader.samples(root, arguments.split, labelled=labelled)
            if not samples:
                raise InputError(f"{root} has no images in the split {arguments.split}")
            return samples
    return None
