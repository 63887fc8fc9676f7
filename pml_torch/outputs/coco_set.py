"""A COCO data set that a model labelled, made of a part for each image."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from pml_torch.data.sample import KINDS
from pml_torch.outputs.encoding import compact_json
from pml_torch.outputs.formats import COCO_SET
from pml_torch.outputs.job import Job

CATEGORY_IDS = {kind: number for number, kind in enumerate(KINDS, 1)}


def locate(jobs: list[Job], out: Path) -> None:
    """Give each image its path from the set's file, which still holds when both move together."""
    for job in jobs:
        job.location = job.path_from((out / COCO_SET).parent)


def part(image_id: int | str, file_name: str | None, size: tuple[int, int], annotations: list[dict[str, Any]]) -> bytes:
    image = {"id": image_id, "file_name": file_name, "height": size[0], "width": size[1]}
    return compact_json([image, [{"image_id": image_id, "iscrowd": 0, **one} for one in annotations]])


def merge(parts: Iterable[bytes], file: BinaryIO, labeller: dict[str, Any], kinds: Iterable[str]) -> None:
    """One image's annotations are in memory at a time."""
    head = {
        "info": {"model_labelled": True, **labeller},
        "licenses": [],
        "categories": [{"id": CATEGORY_IDS[kind], "name": kind, "supercategory": ""} for kind in kinds],
    }
    file.write(compact_json(head)[:-1] + b',"annotations":[')
    images, numbers = [], itertools.count(1)
    for image, annotations in map(json.loads, parts):
        images.append(image)
        for annotation, number in zip(annotations, numbers):
            file.write(b"," * (number > 1) + b"\n" + compact_json({"id": number, **annotation}))
    file.write(b'],\n"images":' + compact_json(images) + b"}\n")
