"""`pml evaluate --bsds`: region measures of hierarchies, as a table and a JSON file."""

import argparse
import json

from tqdm import tqdm

from pml_torch.cli.matching import match_files
from pml_torch.cli.model import Model
from pml_torch.errors import InputError
from pml_torch.io import ucm
from pml_torch.metrics.partitions import Benchmark, measure
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import Report
from pml_torch.runtime.host import to_numpy


def run(arguments: argparse.Namespace, jobs: list[Job]) -> int:
    report, benchmark = Report(arguments.out, ["regions.json"], arguments.overwrite), Benchmark()
    files = match_files(arguments.proposals, (".mat",), jobs) if arguments.proposals else {}
    model = None if files else Model(arguments)
    scored = [job for job in jobs if model or job.stem in files]
    for job in tqdm(scored, "evaluating", unit="image", leave=False):
        assert job.sample
        truth = job.sample.truth()
        ucm2 = to_numpy(model.hierarchy(model.image(job)).ucm2) if model else ucm.read(files[job.stem])
        if ucm2.shape != (wanted := (2 * truth.size[0] + 1, 2 * truth.size[1] + 1)):
            raise InputError(f"{job.name}: its ucm2 has shape {ucm2.shape}, and the image needs {wanted}")
        benchmark.images.append(measure(ucm2, truth.partitions))

    figures = benchmark.figures()
    left_out = len(jobs) - len(scored)
    print(f"{len(scored)} images" + (f"; {left_out} more have no ucm2 and are LEFT OUT" if left_out else ""))
    print(f"\n{'':10}{'ODS':>8}{'OIS':>8}")
    for name, values in figures.items():
        print(f"{name:10}{values['ODS']:8.4f}{values['OIS']:8.4f}")
    (path,) = report.write(json.dumps({"images": len(scored), **figures}, indent=1).encode())
    print(f"\nWrote {path}")
    return 0
