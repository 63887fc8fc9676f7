"""`pml propose`: images to result files."""

import argparse
import os

from tqdm import tqdm

from pml_torch.cli import inputs
from pml_torch.cli.main import report
from pml_torch.cli.options import labelled_set, load_model
from pml_torch.cli.results import MERGED, Results
from pml_torch.digest import digest
from pml_torch.errors import InputError
from pml_torch.files import SAMPLES
from pml_torch.images import as_image, read_image
from pml_torch.jit import announce_compilation

FILTERS = ("min_score", "min_area", "max_area", "max_overlap")


def run(arguments: argparse.Namespace) -> int:
    announce_compilation()
    formats = list(dict.fromkeys(arguments.format or ["overlay", "npz"]))
    jobs = _jobs(arguments, formats)
    model = load_model(arguments)
    filters = {name: getattr(arguments, name) for name in FILTERS}
    prompt = (arguments.point, arguments.not_point, arguments.box)
    results = Results(arguments.out, formats, digest(model.export(), arguments.top_k, filters, prompt))
    rank, processes = _share()
    mine = jobs[rank::processes]
    results.claim(jobs, mine, arguments.overwrite)

    todo, failures = [job for job in mine if results.status(job) != "done"], 0
    for job in tqdm(todo, "proposing", len(mine), initial=len(mine) - len(todo), unit="image", disable=len(mine) < 2):
        try:
            pixels = read_image(job.path, job.sample.truth().size if job.sample else None)
            if any(prompt):
                proposals = model.prepare(as_image(pixels)).prompt(*prompt)
            else:  # filters apply before the limit, so that they do not leave fewer masks than there could be
                filtered = arguments.min_area or arguments.max_area or arguments.max_overlap < 1
                proposals = model.propose(as_image(pixels), 2**31 if filtered else arguments.top_k)
        except InputError as error:
            with tqdm.external_write_mode():
                report(error if str(job.path) in str(error) else InputError(f"{job.path}: {error}"))
            results.fail(job)
            failures += 1
        else:
            results.write(job, pixels, proposals.filter(**filters)[: arguments.top_k], model)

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


def _jobs(arguments: argparse.Namespace, formats: list[str]) -> list[inputs.Job]:
    samples = labelled_set(arguments)
    if samples is not None:
        if arguments.inputs or not samples:
            raise InputError("give either images or a data set, not both" if samples else "the data set has no images")
        return inputs.from_set(samples)
    if {"overlay", "labels"} & set(formats) and arguments.out.resolve() in [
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
