"""The loop of a command that turns images into result files: its inputs, resuming, shards, failures and messages."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from pml_torch.cli.main import report
from pml_torch.errors import InputError
from pml_torch.outputs.folder import REPLACED, OutputFolder
from pml_torch.outputs.formats import Formats
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import Ledger
from pml_torch.outputs.sharing import Failures, occupy
from pml_torch.runtime import cluster
from pml_torch.runtime.digest import digest

# Arguments that change no result, or that each image's receipt covers. Any other one sets two runs apart.
INCIDENTAL = {
    "inputs", "voc", "coco", "folder", "bsds", "split", "superpixels", "boxes",
    "out", "format", "overwrite", "gpu", "workers", "solver", "backbone_dir",
}  # fmt: skip


@dataclass
class Worker:
    signature: Any  # plain values that identify the model and every option that changes a result
    # For each job in order, what the formats encode or why there is nothing. Encoding may raise `InputError` too.
    results: Callable[[list[Job]], Iterator[Any]]


def one_by_one(work: Callable[[Job], Any]) -> Callable[[list[Job]], Iterator[Any]]:
    """A worker's `results`, where images gain nothing from batches."""

    def outcome(job: Job) -> Any:
        try:
            return work(job)
        except InputError as error:
            return error

    return lambda jobs: map(outcome, jobs)


def run(arguments: argparse.Namespace, jobs: list[Job], formats: Formats, start: Callable[[], Worker]) -> int:
    """Do this process's share of `jobs` in `arguments.out`, and return its exit status. `start` loads the model."""
    place, ledger = cluster.place(), Ledger(arguments.out)
    options = digest({name: str(value) for name, value in vars(arguments).items() if name not in INCIDENTAL})
    # Before the model loads: a quick run must not begin and end while a rival is still starting.
    with occupy(ledger, options, alone=place.processes == 1):
        worker = start()
        signature = digest(arguments.command, worker.signature)
        folder = OutputFolder(ledger, jobs, formats, arguments.command, signature, arguments.overwrite)
        undone = folder.plan()
        launch = digest(signature, [*formats], [str(job.path) for job in jobs], place.processes)
        shards = Failures(ledger, launch, place.rank)
        mine = jobs[place.rank :: place.processes]
        failed = _work(worker, folder, [job for job in mine if job.stem in undone], len(mine), arguments.command)
        if place.processes > 1:
            of_all = shards.hand_in(failed, (j.stem for j in jobs if j.stem in undone and not folder.is_done(j)))
            if of_all is None:
                print(f"Finished share {place.rank + 1} of {place.processes}; the last one merges and reports.")
                return 0  # even after failures: torchrun kills every process once one has failed
            failed = of_all
        _finish(folder, failed)
    return 1 if failed else 0


def _work(worker: Worker, folder: OutputFolder, todo: list[Job], total: int, command: str) -> set[str]:
    """The stems of the images that failed."""
    failed = set()
    progress = tqdm(todo, command, total, initial=total - len(todo), unit="image", disable=total < 2)
    for job, result in zip(progress, worker.results(todo), strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            folder.write(job, result)
        except InputError as error:
            with tqdm.external_write_mode():
                report(error if str(job.path) in str(error) else InputError(f"{job.path}: {error}"))
            failed.add(job.stem)
    if folder.set_aside:
        print(f"{folder.set_aside} image(s) had changed; their earlier results are in {folder.out / REPLACED}")
    return failed


def _finish(folder: OutputFolder, failed: set[str]) -> None:
    done = len(folder.jobs) - len(failed)
    if len(folder.jobs) > 1:
        first = next((job.name for job in folder.jobs if job.stem in failed), None)
        failures = f"; {len(failed)} failed, first {first}" if failed else ""
        print(f"Results of {done} image(s) are in {folder.out}{failures}")
    if done:
        for path, images in folder.finish().items():
            print(f"Wrote {path}" + (f", with {images - done} image(s) of earlier runs" if images > done else ""))
        for path in folder.paths(folder.jobs[0]) if len(folder.jobs) == 1 else ():
            print(f"Wrote {path}")
