"""`pml propose`: images to result files."""

import argparse
import ctypes
import os
import platform
from collections.abc import Iterator

from tqdm import tqdm

from pml_torch.cli import inputs
from pml_torch.cli.main import report
from pml_torch.cli.options import labelled_set, load_model
from pml_torch.errors import InputError
from pml_torch.inference import batching
from pml_torch.inference.request import Request
from pml_torch.outputs.folder import MERGED, Results
from pml_torch.proposer import Proposer
from pml_torch.runtime.digest import digest
from pml_torch.runtime.files import SAMPLES
from pml_torch.runtime.jit import announce_compilation
from pml_torch.structures.proposals import Proposals

FILTERS = ("min_score", "min_area", "max_area", "max_overlap")
RELEASE_EVERY = 8  # images

Outcome = Proposals | InputError | None


def run(arguments: argparse.Namespace) -> int:
    announce_compilation()
    formats = list(dict.fromkeys(arguments.format or ["overlay", "npz"]))
    prompt = (arguments.point, arguments.not_point, arguments.box)
    if {"ucm", "mcg"} <= set(formats):
        raise InputError("the formats ucm and mcg both write .mat files: give each its own --out")
    if arguments.superpixels and (any(prompt) or "ucm" in formats):
        raise InputError("--superpixels is for proposals: prompts and the ucm format use the model's own")
    jobs = _jobs(arguments, formats)
    if arguments.superpixels:
        inputs.attach_superpixels(jobs, arguments.superpixels)
    model = load_model(arguments)
    filters = {name: getattr(arguments, name) for name in FILTERS}
    results = Results(
        arguments.out, formats, digest(model.export(), arguments.top_k, filters, prompt, "ucm" in formats)
    )
    rank, processes = _share()
    mine = jobs[rank::processes]
    results.claim(jobs, mine, arguments.overwrite)

    todo, failures = [job for job in mine if results.status(job) != "done"], 0
    outcomes = _outcomes(arguments, model, todo, formats)
    done_before = len(mine) - len(todo)
    for job, outcome in tqdm(
        zip(todo, _releasing_memory(outcomes)),
        "proposing",
        len(mine),
        initial=done_before,
        unit="image",
        disable=len(mine) < 2,
    ):
        try:
            if isinstance(outcome, InputError):
                raise outcome
            results.write(job, outcome if outcome is None else outcome.filter(**filters)[: arguments.top_k], model)
        except InputError as error:
            with tqdm.external_write_mode():
                report(error if str(job.path) in str(error) else InputError(f"{job.path}: {error}"))
            results.fail(job)
            failures += 1

    merged = results.merge(jobs)
    if merged is None:
        print(f"Finished share {rank + 1} of {processes}; the last process to finish merges the results.")
    elif len(jobs) > 1:
        print(
            f"Results of {len(jobs) - failures} image(s) are in {arguments.out}"
            + (f"; {failures} failed" if failures else "")
        )
    elif not failures:
        merged += [path for kind, path in results.files(jobs[0]).items() if kind not in MERGED]
    for path in merged or []:
        print(f"Wrote {path}")
    return 1 if failures else 0


def _outcomes(
    arguments: argparse.Namespace, model: Proposer, jobs: list[inputs.Job], formats: list[str]
) -> Iterator[Outcome]:
    """For each job its proposals or why it has none; or None where no format needs them."""
    prompt = (arguments.point, arguments.not_point, arguments.box)
    if formats == ["ucm"]:
        yield from [None] * len(jobs)
    elif any(prompt):
        for job in jobs:
            try:
                yield model.prepare(job.image()).prompt(*prompt)
            except InputError as error:
                yield error
    else:  # filters apply before the limit, so that they do not leave fewer masks than there could be
        filtered = arguments.min_area or arguments.max_area or arguments.max_overlap < 1
        readers = (lambda job=job: Request.of(job.image(), model.config, job.superpixels) for job in jobs)
        yield from batching.stream(model, readers, 2**31 if filtered else arguments.top_k)


def _releasing_memory(outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
    """Images of many sizes fragment glibc's heap, which then grows unless its free pages are handed back."""
    for count, outcome in enumerate(outcomes, 1):
        yield outcome
        if count % RELEASE_EVERY == 0 and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


def _jobs(arguments: argparse.Namespace, formats: list[str]) -> list[inputs.Job]:
    samples = labelled_set(arguments)
    if samples is not None:
        if arguments.inputs or not samples:
            raise InputError("give either images or a data set, not both" if samples else "the data set has no images")
        return inputs.from_set(samples)
    if {"overlay", "labels", "ucm"} & set(formats) and arguments.out.resolve() in [
        path.resolve() for path in arguments.inputs
    ]:
        raise InputError(
            f"{arguments.out} is an input folder, and pictures would land among its images: choose another --out"
        )
    return inputs.from_paths(arguments.inputs or [SAMPLES / "astronaut.jpg"], arguments.out)


def _share() -> tuple[int, int]:
    """This process's rank and the number of processes, as torchrun or SLURM set them."""
    for rank, count in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")):
        if rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1
