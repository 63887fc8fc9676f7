"""Cutting an image into the tiles that are worked: the whole of it, and any enlarged crops."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from pml_torch.config import ModelConfig
from pml_torch.inference.given_superpixels import GivenSuperpixels
from pml_torch.io.image import Image
from pml_torch.io.images import resize
from pml_torch.structures.tile import Size, Tile, Window

OVERLAP = 0.2  # of a tile's side


@dataclass(frozen=True)
class TiledImage:
    size: Size  # of the original
    tiles: list[Tile]  # the first is the whole image
    given: GivenSuperpixels | None = None

    @classmethod
    def of(cls, image: Image, config: ModelConfig, superpixels: Any = None) -> "TiledImage":
        working = config.working_size(*image.size)
        canvas = min(image.size, config.working_size(*image.size, _zoom(config.tiles)))
        tiles = [Tile.whole(image.pixels, working, canvas)]
        if superpixels is not None:
            return cls(
                image.size, tiles, GivenSuperpixels.of(superpixels, image.size, working, config.superpixel_level or 0)
            )
        if config.tiles > 1:
            pixels = resize(image.pixels, canvas)
            tiles += [
                Tile(resize(pixels[:, *window], working), window, canvas) for window in _windows(canvas, config.tiles)
            ]
        return cls(image.size, tiles)


def _zoom(tiles: int) -> float:
    return tiles - (tiles - 1) * OVERLAP


def _windows(canvas: Size, tiles: int) -> list[Window]:
    """Of a `tiles` × `tiles` grid."""

    def spans(side: int) -> list[slice]:
        length = max(1, round(side / _zoom(tiles)))
        starts = sorted({round(index * (side - length) / (tiles - 1)) for index in range(tiles)})
        return [slice(start, start + length) for start in starts]

    return list(product(spans(canvas[0]), spans(canvas[1])))
