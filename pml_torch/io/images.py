"""Any image that a user holds, as upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, ImageOps
from PIL import Image as Pillow
from torch import Tensor

from pml_torch.errors import InputError
from pml_torch.io.image import Image
from pml_torch.io.selection import EVERYTHING, Selection
from pml_torch.runtime.host import to_numpy

ImageLike = str | os.PathLike | Pillow.Image | np.ndarray | Tensor | Image
EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif"}
MAX_PIXELS = 64_000_000


def image_files(folder: Path) -> list[Path]:
    """The images at any depth under a folder, less hidden files and folders."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in EXTENSIONS and not path.is_dir())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


@contextmanager
def open_image(path: str | os.PathLike) -> Iterator[Pillow.Image]:
    """An undecoded image within the pixel limit. A failure to decode it inside the block names the file."""
    try:
        with warnings.catch_warnings(action="ignore", category=Pillow.DecompressionBombWarning):
            image = Pillow.open(path)
        with image:
            _check_size(image.height, image.width)
            yield image
    except Pillow.UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image file") from error
    except (OSError, SyntaxError, ValueError, Pillow.DecompressionBombError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_image(
    image: ImageLike, annotated_size: tuple[int, int] | None = None, selection: Selection = EVERYTHING
) -> Image:
    """EXIF rotation is applied unless that contradicts `annotated_size` (H, W)."""
    if isinstance(image, Image):
        return image
    if isinstance(image, str | os.PathLike) or hasattr(image, "read"):
        with open_image(image) as opened:
            return read_image(opened, annotated_size)
    if isinstance(image, Pillow.Image):
        _check_size(image.height, image.width)
        pixels = _from_pil(_oriented(image, annotated_size))
    elif isinstance(image, Tensor):
        pixels = _from_array(to_numpy(image.float() if image.dtype == torch.bfloat16 else image))
    elif isinstance(image, np.ndarray):
        pixels = _from_array(image)
    else:
        raise InputError(f"an image is a path, PIL image, array or tensor, not {type(image).__name__}")
    return Image(torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(2, 0, 1), pixels)


def read_labels(path: Path) -> tuple[np.ndarray, bool]:
    """int64 [H, W], a number for each value or colour and 0 for black or transparent; and whether it has a palette."""
    with open_image(path) as image:
        if len(image.getbands()) == 1:
            return np.asarray(image).astype(np.int64), image.mode == "P"
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int64), -1, 0)
    return (red << 16 | green << 8 | blue) * (alpha > 0), False


def as_image(pixels: Tensor) -> Pillow.Image:
    """uint8 [3, H, W] as a PIL image, whose layout is never ambiguous."""
    return Pillow.fromarray(to_numpy(pixels.permute(1, 2, 0)))


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """uint8 [3, H, W] on the CPU to `size`, with antialiasing."""
    return pixels if pixels.shape[1:] == size else F.interpolate(pixels[None], size, mode="bicubic", antialias=True)[0]


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"the image is {width}×{height}; it must have between 1 and {MAX_PIXELS:,} pixels")


def _oriented(image: Pillow.Image, annotated_size: tuple[int, int] | None) -> Pillow.Image:
    image.load()  # Pillow turns a TIFF as it decodes it, and then drops the tag
    upright = ImageOps.exif_transpose(image) if image.getexif().get(ExifTags.Base.Orientation, 1) != 1 else image
    for candidate in (upright, image):
        if annotated_size in (None, (candidate.height, candidate.width)):
            return candidate
    assert annotated_size
    raise InputError(f"it is {image.width}×{image.height} but annotated as {annotated_size[1]}×{annotated_size[0]}")


def _from_pil(image: Pillow.Image) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion clips these
        return np.repeat(_file_values_to_bytes(np.asarray(image))[..., None], 3, axis=2)
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _file_values_to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale by the smallest usual range that holds the values: files do not say how many of their bits are used."""
    if not np.isfinite(values).all():
        raise InputError("the image holds NaN or infinite values")
    low, high = min(float(values.min()), 0.0), float(values.max())
    ranges = [1.0] * (values.dtype.kind == "f") + [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
    top = next((top for top in ranges if high <= top * 1.001 and low == 0), high)
    return np.rint((values.astype(np.float32) - low) * (255 / (top - low or 1))).clip(0, 255).astype(np.uint8)


def _from_array(values: np.ndarray) -> np.ndarray:
    shape = values.shape
    if values.ndim == 2:
        values = values[..., None]
    else:
        first, last = (values.ndim == 3 and shape[axis] in (1, 3, 4) for axis in (0, -1))
        if first == last:
            problem = "could have its channels first or last" if first else "is not an image"
            raise InputError(
                f"an array of shape {shape} {problem}: give [H, W], [H, W, C] or [C, H, W] with 1, 3 or 4 channels, "
                "a PIL image, or a list for several images"
            )
        values = np.moveaxis(values, 0, -1) if first else values
    _check_size(*values.shape[:2])
    values = values[..., :3]
    if values.dtype.kind == "f":
        if not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
            raise InputError(
                f"a float image must lie in [0, 1], but this one spans [{values.min():.3g}, {values.max():.3g}]: "
                "undo any normalisation, or give uint8"
            )
        values = np.rint(values.astype(np.float32) * 255).astype(np.uint8)
    elif values.dtype.kind == "u" and values.itemsize == 2:
        values = _file_values_to_bytes(values)
    elif values.dtype != np.uint8:
        raise InputError(f"an image array must be uint8, uint16 or float, not {values.dtype}")
    return np.broadcast_to(values, (*values.shape[:2], 3))
