"""Any image that a user holds, as upright 8-bit RGB."""

import os
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image as Pillow
from torch import Tensor

from pml_torch.errors import InputError
from pml_torch.io.arrays import ArrayStack
from pml_torch.io.image import Image
from pml_torch.io.image_files import image_files as image_files
from pml_torch.io.image_files import open_stack
from pml_torch.io.photos import PillowStack, deep_file_of
from pml_torch.io.selection import EVERYTHING, Selection
from pml_torch.io.stack import QUARTER_TURNS, Plane, Size, Stack, full_scale
from pml_torch.io.stretch import Channel, find_stretch, to_bytes
from pml_torch.runtime.host import to_numpy

ImageLike = str | os.PathLike | BinaryIO | Pillow.Image | np.ndarray | Tensor | Image
SHOWN = {1: (0, 0, 0), 2: (0, 1, 0), 3: (0, 1, 2)}  # the channels behind red, green and blue: two are magenta and green
BACKGROUNDS = (255, 0, 128)  # for transparent areas, in order of preference
CONTRAST = 40  # levels by which a colour must differ from the background to be seen on it


def read_image(
    image: ImageLike,
    annotated_size: Size | None = None,
    selection: Selection = EVERYTHING,
    label_size: Callable[[], Size | None] = lambda: None,
) -> Image:
    """The file's turn is applied unless that contradicts `annotated_size` (H, W), which the image must then have.

    `label_size` does the same without insisting, and is called only for a turned image.
    """
    if isinstance(image, Image):
        return image

    def picture(stack: Stack) -> Plane:
        return stack.select(selection, _orientation(stack, annotated_size, label_size))

    if isinstance(image, Pillow.Image):
        image = deep_file_of(image) or image
    if isinstance(image, Pillow.Image):
        return _shown(picture(PillowStack(image)))
    if isinstance(image, np.ndarray | Tensor):
        return _shown(picture(ArrayStack(image, selection)))
    if not isinstance(image, str | os.PathLike) and not hasattr(image, "read"):
        raise InputError(f"an image is a path, binary file, PIL image, array or tensor, not {type(image).__name__}")
    with open_stack(image) as stack:
        plane = picture(stack)
    del stack  # and the decoder's own copy of the pixels with it
    return _shown(plane)


def as_image(pixels: Tensor) -> Pillow.Image:
    """uint8 [3, H, W] as a PIL image, whose layout is never ambiguous."""
    return Pillow.fromarray(to_numpy(pixels.permute(1, 2, 0)))


def resize(pixels: Tensor, size: Size) -> Tensor:
    """uint8 [3, H, W] on the CPU to `size`, with antialiasing."""
    return pixels if pixels.shape[1:] == size else F.interpolate(pixels[None], size, mode="bicubic", antialias=True)[0]


def _orientation(stack: Stack, annotated_size: Size | None, label_size: Callable[[], Size | None]) -> int:
    orientation, (height, width) = stack.orientation(), stack.size
    swaps = orientation in QUARTER_TURNS and height != width
    if swaps and (annotated_size or label_size()) == (height, width):
        return 1
    if annotated_size not in (None, (width, height) if swaps else (height, width)):
        assert annotated_size
        raise InputError(f"it is {width}×{height} but annotated as {annotated_size[1]}×{annotated_size[0]}")
    return orientation


def _shown(plane: Plane) -> Image:
    values, alpha = plane.colours_and_alpha()
    count, stretch = values.shape[2], None
    if values.dtype == np.uint8:
        values = np.array(values, order="C")  # its own memory: a caller may reuse a frame's buffer
        levels = 255 - values if plane.white_is_zero else values
    else:
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        nodata = () if plane.nodata is None else (plane.nodata,)
        channels = [Channel(values[..., index], nodata, alpha) for index in range(count)]
        stretch = tuple((high, low) if plane.white_is_zero else (low, high) for low, high in find_stretch(channels))
        levels = np.empty(values.shape, np.uint8)
        for index, channel in enumerate(channels):
            to_bytes(channel, stretch[index], levels[..., index])
    pixels = levels if count == 3 else np.stack([levels[..., index] for index in SHOWN[count]], axis=2)
    if alpha is not None:
        pixels = _on_background(pixels, alpha, plane.premultiplied)
    return Image(torch.from_numpy(pixels).permute(2, 0, 1), values, stretch)


def _on_background(pixels: np.ndarray, alpha: np.ndarray, premultiplied: bool) -> np.ndarray:
    """uint8 [H, W, 3] over the shade that hides the least of what is visible."""
    if alpha.dtype != np.uint8:
        opacity = np.empty(alpha.shape, np.uint8)
        to_bytes(Channel(alpha), (0, full_scale(alpha)), opacity)
        alpha = opacity
    visible = pixels[alpha > alpha.max() // 2]
    visible = visible[:: len(visible) // 100_000 + 1].astype(np.int16)
    hidden = [np.count_nonzero(np.abs(visible - shade).max(1) < CONTRAST) for shade in BACKGROUNDS]
    background = Pillow.new("RGB", alpha.shape[::-1], (BACKGROUNDS[int(np.argmin(hidden))],) * 3)
    layer = Pillow.frombytes("RGBa" if premultiplied else "RGBA", background.size, np.dstack([pixels, alpha]).tobytes())
    background.paste(layer, mask=layer)
    return np.array(background)
