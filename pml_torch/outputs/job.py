"""One image of a command, and what its results are called."""

import os
from dataclasses import dataclass
from pathlib import Path

from pml_torch.data.sample import Sample
from pml_torch.io.image import Image
from pml_torch.io.images import read_image
from pml_torch.io.selection import Selection


@dataclass
class Job:
    path: Path
    name: str  # the `file_name` of its records
    image_id: int | str
    stem: str  # its results' path under the output folder, less their extension
    sample: Sample | None = None
    superpixels: Path | None = None
    boxes: list[tuple[float, float, float, float]] | None = None  # of its objects, for a teacher
    location: str | None = None  # its path as a result states it

    @property
    def category_id(self) -> int | str:
        return self.sample.category_id if self.sample else 1

    @property
    def inputs(self) -> list[Path]:
        return [self.path, self.superpixels] if self.superpixels else [self.path]

    def path_from(self, folder: Path) -> str:
        """The relative path that climbs least. `..` leads up from where a link points, not from the link."""
        parents = (self.path.parent, self.path.parent.resolve())
        ways = (Path(os.path.relpath(parent / self.path.name, folder.resolve())) for parent in parents)
        return min(ways, key=lambda way: way.parts.count("..")).as_posix()

    def image(self, selection: Selection) -> Image:
        return self.sample.image(selection) if self.sample else read_image(self.path, selection=selection)
