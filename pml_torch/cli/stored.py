"""Proposals that an earlier run, or another tool, has written."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pml_torch.cli.matching import Claim, account, check_splits, match, match_files
from pml_torch.data.coco import read_json, to_rle
from pml_torch.data.sample import Rle, Truth
from pml_torch.errors import InputError
from pml_torch.outputs.job import Job
from pml_torch.structures.proposals import Proposals

Masks = Callable[[Job, Truth], list[Rle]]  # an image's, best first


def from_native(path: Path, jobs: list[Job], most: int) -> Masks:
    files = match_files(path, (".npz",), jobs)
    return lambda job, _: Proposals.load(files[job.stem])[:most].rles() if job.stem in files else []


def from_json(path: Path, jobs: list[Job], most: int | None = None) -> Masks:
    """COCO results. A record goes by its `file_name`, and by its `image_id` only where it has no name."""
    records, scored = read_json(path), defaultdict(list)
    if not isinstance(records, list):
        raise InputError(f"{path} is not a list of COCO results")
    for number, record in enumerate(records, 1):
        try:
            if not math.isfinite(score := float(record["score"])):
                raise ValueError(f"the score is {score}")
            scored[_claim(record)].append((score, record["segmentation"]))
        except KeyError as error:
            raise InputError(f"{path}: record {number} has no {error}, which COCO results need here") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: record {number} is not a COCO result: {error}") from error
    matches = match(scored, jobs)
    account(matches, {claim: len(own) for claim, own in scored.items()}, "record", path)
    check_splits(matches, jobs, path)

    def masks(job: Job, truth: Truth) -> list[Rle]:
        own = scored[matches.claims[job.stem]] if job.stem in matches.claims else []
        try:
            ranked = sorted(own, key=lambda pair: -pair[0])[:most]
            return [mask for _, shape in ranked if (mask := to_rle(shape, truth.size))]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: bad segmentation for {job.name}: {error}") from error

    return masks


def _claim(record: dict[str, Any]) -> Claim:
    if record.get("file_name"):
        return Claim("name", str(record["file_name"]))
    image_id = record["image_id"]  # a data frame turns 7 into 7.0
    return Claim("id", str(int(image_id) if isinstance(image_id, float) and image_id.is_integer() else image_id))
