"""One image's objects as a label image, a picture and a page. docs/formats.md describes all their formats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tifffile
from PIL import Image as Pillow

from pml_torch.io.image import Image
from pml_torch.outputs import viewer
from pml_torch.outputs.encoding import written
from pml_torch.outputs.job import Job
from pml_torch.outputs.picture import objects_overlay
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.objects import Objects

MOST_IN_PNG = 2**16 - 1


@dataclass
class Segmented:
    job: Job
    image: Image
    objects: Objects
    channels: tuple[int, ...] | None = None  # the file's numbers for the image's channels, where some were selected

    @cached_property
    def table(self) -> dict[str, np.ndarray]:
        names = {f"mean_{index}": f"mean_{channel}" for index, channel in enumerate(self.channels or ())}
        return {names.get(name, name): column for name, column in self.objects.table().items()}

    @cached_property
    def view(self) -> viewer.View:
        return viewer.View(self.job, self.image, self.objects, self.table)


def label_png(result: Segmented) -> bytes | None:
    if len(result.objects) > MOST_IN_PNG:
        return None
    return written(Pillow.fromarray(to_numpy(result.objects.labels).astype(np.uint16)).save, "png", compress_level=3)


def label_tiff(result: Segmented) -> bytes | None:
    if len(result.objects) <= MOST_IN_PNG:
        return None
    return written(tifffile.imwrite, to_numpy(result.objects.labels), compression="zlib")


def overlay_jpeg(result: Segmented) -> bytes:
    return written(objects_overlay(result.image.pixels, result.objects).save, "jpeg", quality=90, subsampling=0)
