"""A generated set of coloured shapes, written as a data folder."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pml_torch.runtime.files import atomic_write

SIDE = 128


def generate(root: Path, split: str, count: int) -> None:
    for index in range(count):
        pictures = _draw(np.random.default_rng([split == "train", index]))
        for folder, picture in zip(("images", "labels"), pictures):
            with atomic_write(root / split / folder / f"{index:05}.png") as file:
                picture.save(file, "png")


def _draw(random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    labels = Image.new("L", (SIDE, SIDE))
    pen, count = ImageDraw.Draw(labels), int(random.integers(2, 5))
    for label in range(1, count + 1):
        x, y = random.uniform(0.15, 0.85, 2) * SIDE
        radius = random.uniform(0.1, 0.22) * SIDE
        if random.random() < 0.4:
            pen.circle((x, y), radius, fill=label)
        else:
            pen.regular_polygon((x, y, radius), int(random.integers(3, 7)), random.uniform(0, 360), fill=label)
    colours = random.uniform(0, 255, (count + 1, 3))
    pixels = colours[np.asarray(labels)] + random.normal(0, 8, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), labels
