"""Label images, as a number for each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pml_torch.errors import InputError
from pml_torch.io.image_files import open_stack
from pml_torch.io.stack import Plane, full_scale

BLACK, WHITE = 0, 2**48 - 1  # shades, at any depth
CLEAR = -(2**62)  # the number and the shade of what is transparent


@dataclass(frozen=True)
class LabelPage:
    numbers: np.ndarray  # int64 [H, W]: each pixel's value, packed colour or index in the palette
    white: int  # the value or packed colour of white
    palette: np.ndarray | None = None  # int64 [n]: each index's packed colour
    is_grey: bool = True  # whether the numbers are on one scale

    def shade(self, number: int) -> int:
        """How a number looks, which unlike an index means the same in every file."""
        shade = number if self.palette is None or number == CLEAR else int(self.palette[number])
        return WHITE if shade == self.white else shade


def label_pages(path: Path) -> Iterator[LabelPage]:
    """One for each plane, and for each channel that is not a colour."""
    with open_stack(path) as stack:
        orientation = stack.orientation(header_only=True)
        for index in range(stack.count):
            yield from _pages(stack.read(index, orientation), stack.is_colour)


def read_labels(path: Path) -> np.ndarray:
    """int64 [H, W]: the numbers of a file with one page."""
    pages = label_pages(path)
    first = next(pages)
    if next(pages, None):
        raise InputError(f"{path}: it has several pages or channels, and must be one map of labels")
    return first.numbers


def _pages(plane: Plane, is_colour: bool) -> Iterator[LabelPage]:
    values, alpha = plane.without_palette().colours_and_alpha()
    # Half of the greatest opacity, since brushes paint translucent masks with soft edges.
    clear = np.zeros(values.shape[:2], bool) if alpha is None else alpha <= alpha.max() / 2
    if plane.palette is not None:
        indices = np.where(clear, CLEAR, plane.values[..., 0].astype(np.int64))
        yield LabelPage(indices, 2**24 - 1, _packed(plane.palette[:, :3]), is_grey=False)
        return
    white = int(full_scale(values)) if values.dtype.kind in "ub" else WHITE
    if plane.nodata:
        values = np.where(values == plane.nodata, 0, values)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if (values != np.rint(values)).any():
            raise InputError("labels must be whole numbers, and these have fractions: threshold them first")
    if values.shape[2] == 3 and (values == values[..., :1]).all():
        values = values[..., :1]
    if values.shape[2] == 3 and is_colour:
        packed_white = int(_packed(np.full(3, 255 if values.dtype.kind == "f" else full_scale(values), values.dtype)))
        yield LabelPage(np.where(clear, CLEAR, _packed(values)), packed_white, is_grey=False)
        return
    for channel in np.moveaxis(values, 2, 0):
        yield LabelPage(np.where(clear, CLEAR, channel.astype(np.int64)), white)


def _packed(colours: np.ndarray) -> np.ndarray:
    """[..., 3] as int64 [...]."""
    bits = 8 if colours.dtype == np.uint8 else 16
    red, green, blue = (colours[..., index].astype(np.int64) for index in range(3))
    return (red << bits | green) << bits | blue
