"""What distinguishes one model of the pipeline from another. docs/training.md explains each field."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ModelConfig:
    # Each: a timm model's `name`, its hub `revision`, and the `layers` whose outputs are used.
    backbones: list[dict[str, Any]]
    min_side: int = 448
    max_side: int = 640
    tiles: int = 1

    superpixel_area: float = 170.0
    superpixel_level: float | None = None

    cues: list[str] = field(default_factory=list)
    seed_count: int | None = 192
    mixture_components: int = 0

    area_step: float = 0.1
    whole_cuts: bool = True
    hierarchy_candidates: bool = True
    cluster_overlap: float = 1.0
    ranker: str = "learned"
    diversity: float = 0.5

    @property
    def learned_cues(self) -> bool:
        return bool({"affinity", "same_object"} & set(self.cues))

    def working_size(self, height: int, width: int, scale: float = 1.0) -> tuple[int, int]:
        """The size at which an image is worked: its own, unless the long side is out of range."""
        long_side = max(height, width)
        scale *= min(max(long_side, self.min_side), self.max_side) / long_side
        return max(1, round(height * scale)), max(1, round(width * scale))
