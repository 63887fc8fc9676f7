"""`pml segment`: images to their objects."""

import argparse
from functools import partial

from pml_torch.cli import inputs, loop
from pml_torch.cli.model import Model
from pml_torch.outputs.formats import DEFAULT_OBJECT_FORMATS, NEED_IMAGES, OBJECT_FORMATS
from pml_torch.outputs.job import Job
from pml_torch.outputs.segmented import Segmented


def run(arguments: argparse.Namespace) -> int:
    names = arguments.format or DEFAULT_OBJECT_FORMATS
    formats = {name: OBJECT_FORMATS[name] for name in names + (["images"] if NEED_IMAGES & set(names) else [])}
    jobs, counts = inputs.from_arguments(arguments, formats), list[int]()

    def segmented(model: Model, job: Job) -> Segmented:
        image = model.image(job)
        objects = model.objects(image, arguments.everything)
        counts.append(len(objects))
        return Segmented(job, image, objects, model.selection.channels)

    def start() -> loop.Worker:
        model = Model(arguments)
        signature = [model.signature(), arguments.everything]
        return loop.Worker(signature, loop.one_by_one(partial(segmented, model)))

    status = loop.run(arguments, jobs, formats, start)
    if counts:
        print(f"Found {sum(counts)} object(s) in the {len(counts)} image(s) of this run")
    return status
