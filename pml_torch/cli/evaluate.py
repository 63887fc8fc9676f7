"""`pml evaluate`: recall against k, as a table, a JSON file and a plot."""

import argparse
import json
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from pml_torch.cli import evaluate_hierarchies, evaluate_objects, stored
from pml_torch.cli.inputs import from_set
from pml_torch.cli.model import Model
from pml_torch.cli.options import data_set
from pml_torch.data.sample import Rle, Truth
from pml_torch.errors import InputError
from pml_torch.metrics.recall import Recall, overlaps
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import Report

RULES = {"void ignored": False, "void as background": True}


def run(arguments: argparse.Namespace) -> int:
    if arguments.proposals and (arguments.diameter or arguments.everything):
        raise InputError("--diameter and --everything are for running a model, not for stored results")
    jobs, most = from_set(data_set(arguments, labelled=True) or []), max(arguments.top)
    if evaluate_objects.is_meant(arguments):
        return evaluate_objects.run(arguments, jobs)
    if arguments.bsds:
        return evaluate_hierarchies.run(arguments, jobs)
    report = Report(arguments.out, ["recall.json", "recall.png"], arguments.overwrite)
    source, notes = _source(arguments, jobs, most), set[str]()
    ks = sorted({*arguments.top, *np.geomspace(1, most, 30).round().astype(int).tolist()})
    recalls, missing = {rule: Recall(ks) for rule in RULES}, 0
    for job in tqdm(jobs, "evaluating", unit="image", leave=False):
        assert job.sample
        truth = job.sample.truth()
        notes |= truth.notes | ({"annotations with no mask are left out"} if truth.maskless else set())
        masks = source(job, truth)
        missing += not masks
        if any(tuple(mask["size"]) != truth.size for mask in masks):
            raise InputError(f"{job.name}: a proposal is not of the image's size, {truth.size[1]}×{truth.size[0]}")
        for rule, strict in RULES.items():
            recalls[rule].add(overlaps(masks, truth, strict))
    for note in sorted(notes):
        print(f"Note: {note}")
    objects = len(recalls["void ignored"].best)
    if not objects:
        raise InputError("the data set has no objects")

    curves = {rule: recall.curves() for rule, recall in recalls.items()}
    print(
        f"{len(jobs)} images, {objects} objects"
        + (f"; {missing} image(s) have no proposals and score 0" if missing else "")
    )
    figures: dict[str, Any] = {"images": len(jobs), "objects": objects}
    for rule, measures in curves.items():
        print(f"\n{rule}\n{'k':>6}" + "".join(f"{name:>10}" for name in measures))
        for k in arguments.top:
            print(f"{k:>6}" + "".join(f"{values[ks.index(k)]:>10.4f}" for values in measures.values()))
        figures[rule] = {f"{name}@{k}": values[ks.index(k)] for name, values in measures.items() for k in arguments.top}
    paths = report.write(json.dumps(figures, indent=1).encode(), partial(_plot(ks, curves).savefig, format="png"))
    print(f"\nWrote {paths[0]} and {paths[1]}")
    return 0


def _source(arguments: argparse.Namespace, jobs: list[Job], most: int) -> stored.Masks:
    """It is asked for each of `jobs` in order."""
    if path := arguments.proposals:
        return (stored.from_native if path.is_dir() or path.suffix == ".npz" else stored.from_json)(path, jobs, most)
    outcomes = Model(arguments).proposals(jobs, most)

    def masks(job: Job, truth: Truth) -> list[Rle]:
        if isinstance(outcome := next(outcomes), InputError):
            raise outcome
        return outcome.rles()

    return masks


def _plot(ks: list[int], curves: dict[str, dict[str, np.ndarray]]) -> Figure:
    figure = Figure((13, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 4), curves["void ignored"]):
        for (rule, measures), style in zip(curves.items(), ("-", "--")):
            axes.semilogx(ks, measures[name], style, label=rule)
        axes.set(title=name, xlabel="proposals an image", ylim=(0, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure
