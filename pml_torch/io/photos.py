"""The everyday formats, through Pillow; and their deep kinds, of which Pillow keeps only the high byte."""

from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags
from PIL import Image as Pillow

from pml_torch.io.stack import Plane, Stack, check_size, turn

PAGED_FORMATS = ("GIF", "PNG", "WEBP", "TIFF")  # the further frames of a phone's JPEG or HEIC are previews and maps
TURNS = {
    2: Pillow.Transpose.FLIP_LEFT_RIGHT,
    3: Pillow.Transpose.ROTATE_180,
    4: Pillow.Transpose.FLIP_TOP_BOTTOM,
    5: Pillow.Transpose.TRANSPOSE,
    6: Pillow.Transpose.ROTATE_270,
    7: Pillow.Transpose.TRANSVERSE,
    8: Pillow.Transpose.ROTATE_90,
}


class PillowStack(Stack):
    def __init__(self, image: Pillow.Image, file: BinaryIO | None = None) -> None:
        """Without its `file`, an image is its current frame as Pillow has it."""
        check_size(image.height, image.width)
        self.image, self.size = image, (image.height, image.width)
        self.deep_file = file if file and _is_deep(image) else None
        if file and image.format in PAGED_FORMATS and not self.deep_file:
            self.count = getattr(image, "n_frames", 1)

    def orientation(self, header_only: bool = False) -> int:
        if self.image.format == "TIFF":
            return 1  # Pillow turns a TIFF as it decodes it
        # A PNG's own method decodes the image, in case the tag comes after the pixels.
        exif = Pillow.Image.getexif(self.image) if header_only or self.deep_file else self.image.getexif()
        return exif.get(ExifTags.Base.Orientation, 1)

    def read(self, index: int, orientation: int) -> Plane:
        if self.deep_file:
            values = turn(np.atleast_3d(_decode_deep(self.image, self.deep_file)), orientation)
            return Plane(values, has_alpha=values.shape[2] in (2, 4))
        if self.count > 1:
            self.image.seek(index)
            check_size(self.image.height, self.image.width)
        self.image.load()
        image = self.image.transpose(TURNS[orientation]) if orientation in TURNS else self.image
        if image.mode == "P":
            return Plane(np.atleast_3d(np.asarray(image)), palette=_palette(image))
        if image.mode != "F" and not image.mode.startswith("I"):  # Pillow's conversion would clip these
            mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
            image = image if image.mode == mode else image.convert(mode)
        return Plane(np.atleast_3d(np.asarray(image)), has_alpha=image.mode.endswith("A"))


def deep_file_of(image: Pillow.Image) -> BinaryIO | None:
    """The file behind an image that Pillow has only opened, and whose 16-bit colours it would cut to bytes."""
    tiles = getattr(image, "tile", None)  # none once it is decoded, which any edit does first
    is_cut = tiles and image.mode in ("RGB", "RGBA") and ";16" in str(tiles[0][3]) and image.format in ("PNG", "TIFF")
    return image.fp if is_cut and not getattr(image, "is_animated", False) else None  # type: ignore[attr-defined]


def _palette(image: Pillow.Image) -> np.ndarray:
    """uint8 [256, 3 or 4]: what Pillow makes of each index, whichever way the file states its transparency."""
    strip = image.crop((0, 0, 256, 1))
    strip.frombytes(bytes(range(256)))
    return np.asarray(strip.convert("RGBA" if image.has_transparency_data else "RGB"))[0]


def _is_deep(image: Pillow.Image) -> bool:
    if image.format == "JPEG2000":
        return image.mode in ("RGB", "RGBA", "LA")  # whatever their depth, which Pillow does not tell
    if image.format not in ("PNG", "PPM"):
        return False
    decoder, _, _, arguments = image.tile[0]  # type: ignore[attr-defined]
    return (
        ";16" in arguments if image.format == "PNG" else (decoder, image.mode) == ("ppm", "RGB") and arguments[1] > 255
    )


def _decode_deep(image: Pillow.Image, file: BinaryIO) -> np.ndarray:
    if image.format == "PPM":  # the bare numbers follow the header
        file.seek(image.tile[0][2])  # type: ignore[attr-defined]
        return np.frombuffer(file.read(6 * image.height * image.width), ">u2").reshape(image.height, image.width, 3)
    file.seek(0)
    return (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(file.read())
