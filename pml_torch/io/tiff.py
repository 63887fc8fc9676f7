"""TIFF and its scientific dialects, through tifffile."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from pml_torch.errors import InputError
from pml_torch.io.arrays import has_channels_last
from pml_torch.io.stack import Plane, Stack, check_size, looks_like_alpha, turn

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
FAX = (2, 3, 4)  # the CCITT compressions, whose names differ between releases of tifffile
CHANNEL_AXES, UNNAMED_AXES = "CSE", "QI"  # tifffile's letters
PREVIEW_AREA = 0.3  # of the largest page: a smaller one is a thumbnail or a level of a pyramid
MOST_BYTES_IN_MEMORY = 2**28  # a larger stack is mapped from the disk


def open_alone(file: BinaryIO) -> TiffFile:
    """Each file of an OME or Micro-Manager acquisition describes all of them, and must not stand for the others."""
    name = None if isinstance(getattr(file, "name", ""), str) else "tif"
    return TiffFile(file, name=name, is_mmstack=False, _multifile=False)


def holds_plain_values(file: TiffFile) -> bool:
    """False for inks, Lab and the like, which tifffile does not turn into RGB, and for faxes."""
    page = file.pages.first
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return (page.photometric in PLAIN or is_jpeg) and page.compression not in FAX


class TiffStack(Stack):
    """Its planes are those of every full-size series, in the file's order."""

    def __init__(self, file: TiffFile) -> None:
        found = [_Series(series) for series in file.series]
        if not found or (file.imagej_metadata or {}).get("images", 0) > sum(one.grey_planes for one in found):
            raise InputError("it is truncated: pages that it lists are missing")
        found = [one for one in found if not (one.page.is_reduced or one.page.is_mask)] or found
        largest = max(math.prod(one.size) for one in found)
        found = [one for one in found if math.prod(one.size) >= PREVIEW_AREA * largest]
        for one in found:
            check_size(*one.size)
        self.planes = [(one, index) for one in found for index in range(math.prod(one.plane_shape))]
        self.count, self.size, self.page = len(self.planes), found[0].size, found[0].page
        self.unnamed = all(set(one.axes) <= {*UNNAMED_AXES, "Y", "X"} for one in found)
        self.may_be_short_stack = found[0].is_bare_array
        self.is_colour = self.page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and not found[0].is_bare_array

    def orientation(self, header_only: bool = False) -> int:
        return int(self.page.tags.valueof("Orientation", 1))

    def read(self, index: int, orientation: int) -> Plane:
        series, position = self.planes[index]
        page, values = series.page, turn(series.plane(position), orientation)
        palette = None
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and values.shape[2] == 1:
            palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        elif values.dtype == np.uint8 and page.bitspersample in (2, 4):
            values = values * np.uint8(255 // (2**page.bitspersample - 1))
        last = page.extrasamples[-1] if page.extrasamples and not series.is_bare_array else EXTRASAMPLE.UNSPECIFIED
        nodata = page.tags.valueof("GDAL_NODATA")
        return Plane(
            values,
            has_alpha=last != EXTRASAMPLE.UNSPECIFIED and looks_like_alpha(values[..., -1]),
            premultiplied=last == EXTRASAMPLE.ASSOCALPHA,
            palette=palette,
            nodata=float(str(nodata).replace(",", ".")) if nodata else None,
            white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        )


@dataclass
class _Series:
    series: TiffPageSeries

    def __post_init__(self) -> None:
        self.page, self.axes, shape = self.series.keyframe, self.series.axes, self.series.shape
        # `imwrite` stores an array of shape [3 or 4, H, W] as colours, and any other as pages of its last two axes.
        self.is_bare_array = self.series.kind == "shaped" and self.axes == "SYX"
        if self.series.kind == "shaped" and self.axes.startswith("Q") and self.axes.lstrip("Q") == "YX":
            if has_channels_last(shape):
                self.axes = self.axes[:-3] + "YXC"
            elif len(shape) > 3:
                self.axes = self.axes[:-3] + "CYX"
        if not {"Y", "X"} <= set(self.axes) or self.series.dtype.kind not in "biuf":
            raise InputError(f"it holds {self.series.dtype} of shape {shape}, which is not an image")
        self.size = shape[self.axes.index("Y")], shape[self.axes.index("X")]
        channels = [axis for axis, name in enumerate(self.axes) if name in CHANNEL_AXES]
        planes = [axis for axis, name in enumerate(self.axes) if name not in CHANNEL_AXES + "YX"]
        self.order = [*planes, self.axes.index("Y"), self.axes.index("X"), *channels]
        self.plane_shape = [shape[axis] for axis in planes]

    @property
    def grey_planes(self) -> int:
        return math.prod(self.series.shape) // max(1, math.prod(self.size))

    @cached_property
    def values(self) -> np.ndarray:
        """[planes..., H, W, channels...]"""
        is_large = math.prod(self.plane_shape) > 1 and self.series.nbytes > MOST_BYTES_IN_MEMORY
        return self.series.asarray(out="memmap" if is_large else None).transpose(self.order)

    def plane(self, position: int) -> np.ndarray:
        """[H, W, C]. A stack's plane is copied, so that it does not keep the stack alive."""
        values = (
            np.array(self.values[np.unravel_index(position, self.plane_shape)]) if self.plane_shape else self.values
        )
        return values.reshape(*self.size, -1)
