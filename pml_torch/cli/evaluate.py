"""`pml evaluate`: recall against k, as a table, a JSON file and a plot."""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from pml_torch.cli import evaluate_hierarchies
from pml_torch.cli.inputs import Job, from_set
from pml_torch.cli.options import labelled_set, load_model
from pml_torch.data.coco import read_json, to_rle
from pml_torch.data.sample import Rle, Truth
from pml_torch.errors import InputError
from pml_torch.metrics.recall import Recall, overlaps
from pml_torch.runtime.files import atomic_write
from pml_torch.structures.proposals import Proposals

RULES = {"void ignored": False, "void as background": True}
Source = Callable[[Job, Truth], list[Rle]]  # an image's masks, best first


def run(arguments: argparse.Namespace) -> int:
    jobs, most = from_set(labelled_set(arguments) or []), max(arguments.top)
    if arguments.bsds:
        return evaluate_hierarchies.run(arguments, jobs)
    source = _source(arguments, jobs, most)
    ks = sorted({*arguments.top, *np.geomspace(1, most, 30).round().astype(int).tolist()})
    recalls, missing = {rule: Recall(ks) for rule in RULES}, 0
    for job in tqdm(jobs, "evaluating", unit="image", leave=False):
        assert job.sample
        truth = job.sample.truth()
        masks = source(job, truth)[:most]
        missing += not masks
        if any(tuple(mask["size"]) != truth.size for mask in masks):
            raise InputError(f"{job.name}: a proposal is not of the image's size, {truth.size[1]}×{truth.size[0]}")
        for rule, strict in RULES.items():
            recalls[rule].add(overlaps(masks, truth, strict))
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
    with atomic_write(arguments.out / "recall.json") as file:
        file.write(json.dumps(figures, indent=1).encode())
    with atomic_write(arguments.out / "recall.png") as file:
        _plot(ks, curves).savefig(file, format="png")
    print(f"\nWrote {arguments.out / 'recall.json'} and {arguments.out / 'recall.png'}")
    return 0


def _source(arguments: argparse.Namespace, jobs: list[Job], most: int) -> Source:
    path = arguments.proposals
    if path is None:
        model = load_model(arguments)
        return lambda job, _: model.propose(job.image(), most).rles()
    if path.is_file() and path.suffix != ".npz":
        return from_json(path, jobs)
    files = {job.stem: path / f"{job.stem}.npz" for job in jobs} if path.is_dir() else {path.stem: path}
    found = {job.stem for job in jobs if job.stem in files and files[job.stem].is_file()}
    if not found:
        raise InputError(f"{path} holds no proposals for the images of this set")
    return lambda job, _: Proposals.load(files[job.stem])[:most].rles() if job.stem in found else []


def from_json(path: Path, jobs: list[Job]) -> Source:
    """Records are matched by `file_name`, else by its stem, and by `image_id` only where they have no name."""
    owners: dict[tuple[str, Any], str] = {}
    for job in jobs:
        keys = [("name", job.name), ("stem", PurePosixPath(job.name).stem), ("id", job.image_id)]
        owners |= dict.fromkeys(keys, job.stem)
    ranked = defaultdict(list)
    try:
        for record in sorted(read_json(path), key=lambda record: -record["score"]):
            name = record.get("file_name")
            keys = [("name", name), ("stem", PurePosixPath(name).stem)] if name else [("id", record["image_id"])]
            ranked[next((owners[key] for key in keys if key in owners), None)].append(record["segmentation"])
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a list of COCO results with score and segmentation") from error
    if set(ranked) == {None}:
        raise InputError(f"{path} holds no proposals for the images of this set")

    def masks(job: Job, truth: Truth) -> list[Rle]:
        try:
            return [mask for shape in ranked[job.stem] if (mask := to_rle(shape, truth.size))]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: bad segmentation for {job.name}: {error}") from error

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
