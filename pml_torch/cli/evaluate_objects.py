"""`pml evaluate --objects`: precision, recall, F1 and count error, as a table and a JSON file."""

import argparse
import json
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pml_torch.cli.matching import match_files
from pml_torch.cli.model import Model
from pml_torch.errors import InputError
from pml_torch.io.labels import CLEAR, read_labels
from pml_torch.metrics.objects import ObjectScores
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import Ledger, Report
from pml_torch.runtime.host import to_numpy

LABEL_IMAGES = (".png", ".tif", ".tiff")


def is_meant(arguments: argparse.Namespace) -> bool:
    """By an option, or by results that can be nothing but label images."""
    if arguments.objects or arguments.everything:
        return True
    if arguments.bsds or not (source := arguments.proposals):
        return False
    extensions = {path.suffix for path in (source.rglob("*") if source.is_dir() else [source])}
    return ".npz" not in extensions and not extensions.isdisjoint(LABEL_IMAGES)


def run(arguments: argparse.Namespace, jobs: list[Job]) -> int:
    report, scores, notes = Report(arguments.out, ["objects.json"], arguments.overwrite), ObjectScores(), set[str]()
    files = _label_images(arguments.proposals, jobs) if arguments.proposals else {}
    model = None if files else Model(arguments)
    for job in tqdm(jobs, "evaluating", unit="image", leave=False):
        assert job.sample
        truth = job.sample.truth()
        notes |= truth.notes
        if model:
            labels = to_numpy(model.objects(model.image(job), arguments.everything).labels)
        else:
            labels = read_labels(files[job.stem]) if job.stem in files else np.zeros(truth.size, np.int64)
            labels[labels == CLEAR] = 0
        try:
            scores.add(labels, truth)
        except InputError as error:
            raise InputError(f"{job.name}: {error}") from error
    for note in sorted(notes):
        print(f"Note: {note}")
    (found, true), figures, missing = scores.totals, scores.figures(), 0 if model else len(jobs) - len(files)
    if not true:
        raise InputError("the data set has no objects")

    print(
        f"{len(jobs)} images, {true} objects, {found} found"
        + (f"; {missing} image(s) have no label image and score 0" if missing else "")
    )
    print("\n" + "\n".join(f"{name:14}{value:.4f}" for name, value in figures.items()))
    (path,) = report.write(
        json.dumps({"images": len(jobs), "true": true, "found": found, **figures}, indent=1).encode()
    )
    print(f"\nWrote {path}")
    return 0


def _label_images(source: Path, jobs: list[Job]) -> dict[str, Path]:
    entries = (entry for receipt in Ledger(source).receipts() for entry in receipt.files.items())
    return match_files(source, LABEL_IMAGES, jobs, {name for name, entry in entries if entry.format != "labels"})
