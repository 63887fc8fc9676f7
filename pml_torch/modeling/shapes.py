"""The sizes of the region network and the ranker, by the name that a model's config gives as `heads`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadShape:
    region_width: int
    region_layers: int
    ranker_width: int
    ranker_pooled: int  # channels whose mean and spread over a mask the ranker sees
    kinds: bool  # whether a seed can ask for a detail, and the ranker tells objects, parts and stuff apart
    bfloat16: bool  # whether the region network uses it on a CPU that has instructions for it


SHAPES = {
    "small": HeadShape(96, 2, 128, 24, kinds=False, bfloat16=False),
    "large": HeadShape(160, 3, 192, 32, kinds=True, bfloat16=True),
}
