"""Masks drawn over their photo."""

import colorsys
import math

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from scipy import ndimage
from torch import Tensor

from pml_torch.data.sample import Rle, decode
from pml_torch.io.images import as_image
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.objects import Objects

LONG_SIDE = 1280
LARGEST_SIDE, SMALL_OBJECT = 4096, 24  # pixels: a picture of objects grows up to the one, for them to have the other
TINT = 107  # of 255
LEGEND_HEIGHT = 22

Colour = tuple[int, int, int]


def thumbnail(pixels: Tensor, long_side: int = LONG_SIDE) -> Image.Image:
    photo = as_image(pixels)
    photo.thumbnail((long_side, long_side))
    return photo


def overlay(pixels: Tensor, masks: list[Rle], colours: list[Colour] | None = None) -> Image.Image:
    """Tint and outline `masks` on uint8 `pixels` [3, H, W], smaller ones on top, at up to `LONG_SIDE` pixels."""
    photo = thumbnail(pixels)
    owner = np.zeros((photo.height, photo.width), np.int32)
    for rank in sorted(range(len(masks)), key=lambda rank: -int(coco_mask.area(masks[rank]))):
        owner[np.asarray(Image.fromarray(decode(masks[rank])).resize(photo.size))] = rank + 1
    return painted(photo, owner, colours)


def objects_overlay(pixels: Tensor, objects: Objects) -> Image.Image:
    """Every object, in a picture that is large enough to tell them apart."""
    diameter = float(objects.areas.float().median().sqrt()) if len(objects) else math.inf
    side = np.clip(max(objects.size) * SMALL_OBJECT / diameter, LONG_SIDE, LARGEST_SIDE)
    return painted_thumbnail(pixels, objects, int(side))


def painted_thumbnail(pixels: Tensor, objects: Objects, long_side: int) -> Image.Image:
    photo, (height, width) = thumbnail(pixels, long_side), objects.size
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for new, old in ((photo.height, height), (photo.width, width))
    )
    return painted(photo, to_numpy(objects.labels)[np.ix_(rows, columns)])


def painted(photo: Image.Image, labels: np.ndarray, colours: list[Colour] | None = None) -> Image.Image:
    """`labels` [H, W] on `photo`, with a colour for each from 1."""
    palette = np.array([(0, 0, 0), *colours], np.uint8) if colours else _palette(int(labels.max()) + 1)
    opacity = np.where(ndimage.morphological_gradient(labels, size=3) > 0, np.uint8(255), np.uint8(TINT))
    return Image.composite(Image.fromarray(palette[labels]), photo, Image.fromarray(opacity * (labels > 0)))


def with_legend(picture: Image.Image, colours: dict[str, Colour]) -> Image.Image:
    """The names in their colours, on a strip below the picture."""
    framed = picture.crop((0, 0, picture.width, picture.height + LEGEND_HEIGHT))
    draw, x, size = ImageDraw.Draw(framed), 4.0, 0.7 * LEGEND_HEIGHT
    for name, colour in colours.items():
        draw.text((x, picture.height + 1), name, colour, font_size=size)
        x += draw.textlength(name, font_size=size) + size
    return framed


def _palette(count: int) -> np.ndarray:
    hues = (0.08 + 0.618 * np.arange(count)) % 1  # golden-ratio steps keep neighbouring ranks apart
    return (255 * np.array([colorsys.hsv_to_rgb(hue, 0.85, 1) for hue in hues])).astype(np.uint8)
