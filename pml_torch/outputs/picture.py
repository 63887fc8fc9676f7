"""Masks drawn over their photo."""

import colorsys

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage
from torch import Tensor

from pml_torch.data.sample import Rle, decode
from pml_torch.io.images import as_image

LONG_SIDE = 1280


def overlay(pixels: Tensor, masks: list[Rle]) -> Image.Image:
    """Tint and outline `masks` on uint8 `pixels` [3, H, W], smaller ones on top, at up to `LONG_SIDE` pixels."""
    photo = as_image(pixels)
    photo.thumbnail((LONG_SIDE, LONG_SIDE))
    owner = np.zeros((photo.height, photo.width), np.int32)
    for rank in sorted(range(len(masks)), key=lambda rank: -int(coco_mask.area(masks[rank]))):
        owner[np.asarray(Image.fromarray(decode(masks[rank])).resize(photo.size))] = rank + 1
    hues = (0.08 + 0.618 * np.arange(len(masks) + 1)) % 1  # golden-ratio steps keep neighbouring ranks apart
    colours = 255 * np.array([colorsys.hsv_to_rgb(hue, 0.85, 1) for hue in hues])
    outline = ndimage.morphological_gradient(owner, size=3) > 0
    opacity = (np.where(outline, 1, 0.42) * (owner > 0))[..., None]
    return Image.fromarray((np.asarray(photo) * (1 - opacity) + colours[owner] * opacity).astype(np.uint8))
