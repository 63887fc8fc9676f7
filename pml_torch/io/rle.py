"""COCO run lengths straight from superpixel memberships, with no dense mask in between."""

from typing import Any

import numpy as np

from pml_torch.runtime import host
from pml_torch.runtime.jit import Array, kernel


def encode(labels: Array, members: Array, boxes: Array) -> list[dict[str, Any]]:
    """Compressed RLE of each row of `members` [K, n] over `labels` [H, W]. `boxes` [K, 4] limit the search."""
    starts, runs, first_run = _column_runs(labels)
    columns = boxes[:, [0, 2]].astype(np.int64)

    def some(rows: slice) -> list[str]:
        text = np.empty(7 * (len(runs) + 2), np.uint8)  # a count takes at most seven characters
        return [
            text[: _write(starts, runs, row, first_run[left], first_run[right], text)].tobytes().decode("ascii")
            for row, (left, right) in zip(members[rows], columns[rows])
        ]

    return [{"size": list(labels.shape), "counts": text} for part in host.map_rows(some, len(members)) for text in part]


@kernel
def _column_runs(labels: Array) -> tuple[Array, Array, Array]:
    """Runs of one label down the columns: their column-major starts, their labels, and each column's first run."""
    height, width = labels.shape
    first_run = np.zeros(width + 1, np.int64)
    for y in range(height):
        for x in range(width):
            first_run[x + 1] += y == 0 or labels[y, x] != labels[y - 1, x]
    first_run = np.cumsum(first_run)
    starts, runs = np.full(first_run[-1] + 1, height * width), np.empty(first_run[-1], np.int32)
    free = first_run.copy()
    for y in range(height):
        for x in range(width):
            if y == 0 or labels[y, x] != labels[y - 1, x]:
                starts[free[x]], runs[free[x]] = x * height + y, labels[y, x]
                free[x] += 1
    return starts, runs, first_run


@kernel
def _write(starts: Array, runs: Array, member: Array, begin: int, end: int, text: Array) -> int:
    """COCO's string: from the fourth on, counts are differences from the last but one, in signed 5-bit groups."""
    inside, position, written, index, last, last_but_one = False, 0, 0, 0, 0, 0
    for run in range(begin, end + 2):
        if run <= end and (run < end and member[runs[run]]) == inside:
            continue
        stop = starts[run] if run <= end else starts[-1]
        if run > end and stop == position:
            break
        count = stop - position
        value, more = count - last_but_one if index > 2 else count, True
        while more:
            group = value & 31
            value >>= 5
            more = value != (-1 if group & 16 else 0)
            text[written] = 48 + group + 32 * more
            written += 1
        inside, position, index, last, last_but_one = not inside, stop, index + 1, count, last
    return written
