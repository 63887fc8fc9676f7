"""`pml teach`: images to a model-labelled data set."""

import argparse
import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from pml_torch.cli import inputs, loop
from pml_torch.cli.matching import Claim, account, match
from pml_torch.cli.options import claim_device, selection
from pml_torch.data import coco
from pml_torch.data.sample import KINDS, Truth
from pml_torch.errors import InputError
from pml_torch.outputs import coco_set, taught
from pml_torch.outputs.formats import COCO_SET, Output
from pml_torch.outputs.job import Job
from pml_torch.runtime.files import file_hash
from pml_torch.teaching.sam import Sam
from pml_torch.teaching.teacher import label


def run(arguments: argparse.Namespace) -> int:
    if not arguments.clicks and not arguments.boxes:
        raise InputError("--clicks 0 labels only the objects in --boxes, and there are none")
    teacher, chosen = {"teacher": arguments.teacher}, selection(arguments)
    formats = {
        "overlay": [Output("overlays/{stem}.jpg", taught.overlay_jpeg)],
        "coco": [Output(COCO_SET, taught.coco_part, partial(coco_set.merge, labeller=teacher, kinds=KINDS))],
    }
    _check_destination(arguments.out, arguments.boxes)
    jobs = inputs.from_arguments(arguments, formats)
    if arguments.boxes:
        _attach_boxes(jobs, arguments.boxes)
    coco_set.locate(jobs, arguments.out)

    def labelled(sam: Sam, job: Job) -> taught.Taught:
        image = job.image(chosen)
        labels = label(sam, image.pixels, torch.tensor(job.boxes or []).reshape(-1, 4), arguments.clicks)
        truth = Truth(
            image.size,
            [one.mask for one in labels],
            kinds=[one.kind for one in labels],
            confidences=[one.confidence for one in labels],
            named=[one.prompt == "box" for one in labels],
        )
        return taught.Taught(job, image, truth)

    def start() -> loop.Worker:
        _silence_transformers()
        sam = Sam(arguments.teacher, arguments.size, claim_device(arguments))
        weights = [file_hash(path) for path in sorted(Path(arguments.teacher).glob("*.safetensors"))]
        signature = [weights or arguments.teacher, arguments.size, arguments.clicks, asdict(chosen)]
        return loop.Worker(signature, loop.one_by_one(partial(labelled, sam)))

    return loop.run(arguments, jobs, formats, start)


def _check_destination(out: Path, boxes: Path | None) -> None:
    ours, first = (out / COCO_SET).resolve(), coco.find_annotations(out, "train")
    if boxes and boxes.resolve() == ours:
        raise InputError(f"{boxes} is an input, and a result would overwrite it: choose another --out")
    if first and first.resolve() != ours:
        raise InputError(f"{out} is a data set already, with the annotations {first}: choose another --out")


def _attach_boxes(jobs: list[Job], source: Path) -> None:
    """An image of `source` is the file that its own layout leads to, if that is an input. Otherwise its name counts."""
    boxes, given = coco.boxes(source), {job.path.resolve(): job.path for job in jobs}
    samples = {
        Claim("name", os.fspath(given.get(sample.path.resolve(), sample.name))): sample
        for sample in coco.samples(source, "train", labelled=False)
    }
    matches = match(samples, jobs)
    account(matches, dict.fromkeys(samples, 1), "image", source, "boxes")
    for job in jobs:
        if claim := matches.claims.get(job.stem):
            # The sample reads the image turned as the boxes were drawn, and refuses one of another size.
            job.sample, job.boxes = replace(samples[claim], path=job.path), boxes[samples[claim].name]
    if bare := [job.name for job in jobs if not job.boxes]:
        print(f"Note: {len(bare)} image(s) have no boxes, such as {bare[0]}")


def _silence_transformers() -> None:
    with suppress(ImportError):  # `Sam` says what to install
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
