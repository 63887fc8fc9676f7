"""The figures of docs/objects.md.

    objects.py scores MODEL DIR    `segment` on DIR/images against DIR/labels
    objects.py mosaic MODEL DIR    the same on a mosaic of those images, beside the same pieces one by one
    objects.py memory MODEL DIR    the peak memory of `segment` and `propose` on a mosaic

Exits with 1 if a target is missed.
"""

import sys
import time
from itertools import cycle
from pathlib import Path

import common
import numpy as np
from PIL import Image

import pml_torch
from pml_torch.data.sample import Truth
from pml_torch.io.images import read_image
from pml_torch.metrics.objects import ObjectScores

PIECE = 256


def labelled(folder):
    for path in sorted((folder / "images").iterdir()):
        yield path, np.asarray(Image.open(folder / "labels" / f"{path.stem}.png")).astype(np.int32)


def pieces(folder):
    """The top left corner of each image, as pixels [PIECE, PIECE, 3] and labels."""
    found = ((read_image(path).pixels.permute(1, 2, 0).numpy(), labels) for path, labels in labelled(folder))
    return [(pixels[:PIECE, :PIECE], labels[:PIECE, :PIECE]) for pixels, labels in found if min(labels.shape) >= PIECE]


def mosaic(parts, side):
    """`parts` in turn, in a square."""
    count = side // PIECE
    whole = np.empty((count * PIECE, count * PIECE, *parts[0].shape[2:]), parts[0].dtype)
    for (row, column), part in zip(np.ndindex(count, count), cycle(parts)):
        whole[row * PIECE : (row + 1) * PIECE, column * PIECE : (column + 1) * PIECE] = part
    return whole


def label_mosaic(parts, side):
    """With each piece's objects numbered apart."""
    repeated = zip(range((side // PIECE) ** 2), cycle(parts))
    return mosaic([np.where(part > 0, part + (index << 16), 0) for index, part in repeated], side)


def report(name, pairs):
    scores = ObjectScores()
    for found, true in pairs:
        scores.add(found, Truth.from_labels(true))
    figures = "  ".join(f"{key} {value:.3f}" for key, value in scores.figures().items())
    print(f"{name}: {figures}  found {scores.totals[0]} of {scores.totals[1]}")
    return scores.figures()


def main():
    parser = common.parser(__doc__)
    parser.add_argument("figure", choices=["scores", "mosaic", "memory"])
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, help="of the mosaic; default 2048, and for memory 8192")
    parser.add_argument("--diameter", type=float)
    parser.add_argument("--out", type=Path, help="a folder for the label images")
    arguments = parser.parse_args()
    model = pml_torch.load(arguments.model, "cpu")

    def segment(image, name=None):
        labels = model.segment(image, arguments.diameter).labels.numpy()
        if arguments.out and name:
            arguments.out.mkdir(parents=True, exist_ok=True)
            Image.fromarray(labels.astype(np.uint16)).save(arguments.out / f"{name}.png")
        return labels

    if arguments.figure == "scores":
        report("images", ((segment(path, path.stem), labels) for path, labels in labelled(arguments.folder)))
        return False
    pixels, labels = zip(*pieces(arguments.folder))
    side = arguments.side or (2048 if arguments.figure == "mosaic" else 8192)
    image = mosaic(pixels, side)
    if arguments.figure == "mosaic":
        true, singly = label_mosaic(labels, side), [segment(own) for own in pixels[: (side // PIECE) ** 2]]
        apart = report("one by one", [(label_mosaic(singly, side), true)])
        whole = report("mosaic", [(segment(image, "mosaic"), true)])
        return common.misses("F1@50 lost in the mosaic", apart["F1@50"] - whole["F1@50"], most=0.02)
    for work in (model.segment, model.propose):
        start = time.process_time()
        print(work(image, diameter=arguments.diameter), f"in {time.process_time() - start:.0f} CPU seconds")
        if common.misses(f"peak GB after {work.__name__}", common.peak_gigabytes(), most=3):
            return True
    return False


if __name__ == "__main__":
    sys.exit(main())
