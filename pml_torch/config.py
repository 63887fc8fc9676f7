"""What distinguishes one model of the pipeline from another. docs/training.md explains each field."""

from dataclasses import dataclass
from typing import Any

from pml_torch.io.selection import Selection


@dataclass
class ModelConfig:
    # Each: a timm model's `name`, its hub `revision`, and the `layers` whose outputs are used.
    backbones: list[dict[str, Any]]
    min_side: int
    max_side: int
    tiles: int

    superpixel_area: float
    superpixel_level: float | None

    cues: list[str]
    seed_count: int | None
    mixture_components: int

    area_step: float
    whole_cuts: bool
    hierarchy_candidates: bool
    cluster_overlap: float
    ranker: str
    diverse: bool

    hierarchy: dict[str, Any] | None = None  # the learned merging's settings; without them, it is the plain UCM

    channels: list[int] | None = None
    plane: int | None = None
    project: str | None = None

    @property
    def selection(self) -> Selection:
        return Selection.of(self.channels, self.plane, self.project)

    @property
    def learned_cues(self) -> bool:
        return bool({"affinity", "same_object"} & set(self.cues))

    def working_size(self, height: int, width: int, scale: float = 1.0) -> tuple[int, int]:
        """The size at which an image is worked: its own, unless the long side is out of range."""
        long_side = max(height, width)
        scale *= min(max(long_side, self.min_side), self.max_side) / long_side
        return max(1, round(height * scale)), max(1, round(width * scale))
