"""A click at each object's deepest pixel, and its tight box. Exits with 1 if a target is missed."""

import sys
import time
from pathlib import Path

import common
import numpy as np
from scipy import ndimage
from tqdm import tqdm

import pml_torch
from pml_torch.data import voc
from pml_torch.data.sample import decode
from pml_torch.metrics.recall import overlaps


def scores(prepared, truth):
    """For each object: the IoU of a click's first mask, of its best of three and of a box's first; and the ms taken."""
    for index, rle in enumerate(truth.objects):
        mask = decode(rle)
        y, x = np.unravel_index(ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].argmax(), mask.shape)
        rows, columns = ndimage.find_objects(mask.astype(int))[0]
        start = time.perf_counter()
        answers = prepared.prompt([(x, y)]), prepared.prompt(box=(columns.start, rows.start, columns.stop, rows.stop))
        milliseconds = (time.perf_counter() - start) * 1000 / 2
        click, box = (overlaps(answer[:3].rles(), truth)[:, index] for answer in answers)
        yield click[:1].sum(), click.max(initial=0), box[:1].sum(), milliseconds


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--voc", type=Path, metavar="ROOT", required=True)
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    model, samples = pml_torch.load(arguments.model, "cpu"), voc.samples(arguments.voc, "val")
    model.prepare(samples[0].path).prompt([(0, 0)])
    rows = [row for sample in tqdm(samples, leave=False) for row in scores(model.prepare(sample.path), sample.truth())]
    *ious, milliseconds = np.mean(rows, axis=0)
    targets = {"a click's first mask": 0.70, "a click's best of three": 0.78, "a box's first mask": 0.82}
    missed = [common.misses(f"IoU of {name}", iou, least) for (name, least), iou in zip(targets.items(), ious)]
    return common.misses("ms a prompt", milliseconds, most=20) or any(missed)


if __name__ == "__main__":
    sys.exit(main())
