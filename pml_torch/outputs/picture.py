"""Masks drawn over their photo."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from scipy import ndimage
from torch import Tensor

from pml_torch.data.sample import Rle, decode
from pml_torch.io.images import as_image

LONG_SIDE = 1280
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
