"""A first pass over a split: what it holds, what must be skipped, and what working size suits it."""

from dataclasses import dataclass, field
from operator import iadd, ior
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from pml_torch.config import ModelConfig
from pml_torch.data.sample import Sample
from pml_torch.io.selection import Selection
from pml_torch.learning.team import Team

SMALL_OBJECT_SIDE = 22  # working pixels that the smaller objects should span: more than a backbone cell
SIDE_RANGE = (256, 1024)
SUPERPIXELS_AN_OBJECT, MOST_SUPERPIXELS = 6, 4000
SEEDS_AN_OBJECT, SEED_RANGE = 2, (96, 768)  # in the fullest image: that is where most objects are


@dataclass
class Survey:
    usable: list[int] = field(default_factory=list)  # the samples that have labels
    empty: list[str] = field(default_factory=list)
    maskless: int = 0
    crowds: int = 0
    incomplete: int = 0
    notes: set[str] = field(default_factory=set)
    counts: list[int] = field(default_factory=list)  # objects in each usable image
    sides: list[float] = field(default_factory=list)  # each one's lower-quartile √area, over its long side

    @classmethod
    def of(cls, samples: list[Sample], selection: Selection, team: Team) -> "Survey":
        """Reads every image and label, so that a bad one is named before any training."""
        total = cls()
        for one in team.map(
            lambda index: cls._of_one(samples[index], index, selection), range(len(samples)), "checking"
        ):
            for name, value in vars(one).items():
                setattr(total, name, (ior if isinstance(value, set) else iadd)(getattr(total, name), value))
        return total

    @classmethod
    def _of_one(cls, sample: Sample, index: int, selection: Selection) -> "Survey":
        truth = sample.truth()
        sample.image(selection)
        survey = cls(maskless=truth.maskless, crowds=truth.crowd is not None, notes=truth.notes)
        areas = [area for area in map(coco_mask.area, truth.objects) if area]
        if areas:
            survey.counts = [len(areas)]
            survey.sides = [float(np.sqrt(np.quantile(areas, 0.25))) / max(truth.size)]
        if areas or truth.partitions:
            survey.usable, survey.incomplete = [index], not truth.complete
        else:
            survey.empty = [sample.name]
        return survey

    def adaptation(self, config: ModelConfig) -> dict[str, Any]:
        """The fields of a model's config that suit the size and number of these objects."""
        if not self.counts:
            return {}
        small = float(np.median(np.repeat(self.sides, self.counts)))
        side = int(np.clip(SMALL_OBJECT_SIDE / small, *SIDE_RANGE))
        area = np.clip((small * side) ** 2 / SUPERPIXELS_AN_OBJECT, side**2 / MOST_SUPERPIXELS, config.superpixel_area)
        seeds = config.seed_count and int(np.clip(SEEDS_AN_OBJECT * max(self.counts), *SEED_RANGE))
        return {
            "min_side": side,
            "max_side": max(side, min(2 * side, config.max_side)),
            "superpixel_area": float(round(area)),
            "seed_count": seeds,
        }

    def __str__(self) -> str:
        parts = [f"{len(self.usable)} images, {sum(self.counts)} objects"]
        if self.incomplete:
            parts.append(f"{self.incomplete} image(s) are model-labelled")
        if self.empty:
            parts.append(f"skipped {len(self.empty)} image(s) with no object, such as {self.empty[0]}")
        if self.maskless:
            parts.append(f"skipped {self.maskless} annotation(s) with no mask")
        if self.crowds:
            parts.append(f"ignoring the crowd regions of {self.crowds} image(s)")
        return "; ".join(parts)
