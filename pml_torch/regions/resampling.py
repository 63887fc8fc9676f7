"""Label maps at another size, with smooth boundaries, and overlaid on one another."""

import numpy as np
import torch
from torch import Tensor

from pml_torch.runtime import host
from pml_torch.runtime.jit import Array, kernel


def resize_labels(labels: Tensor, size: tuple[int, int], workers: int | None = None) -> Tensor:
    """int32 [h, w] to `size`. Each pixel takes the label whose indicator, as a quadratic spline, is highest there."""
    if labels.shape == size:
        return labels

    def resize(labels: Array) -> Array:
        (rows, row_weights), columns = (_taps(old, new) for old, new in zip(labels.shape, size))
        padded, result = np.pad(labels, 1, mode="edge"), np.empty(size, np.int32)
        host.map_rows(
            lambda some: _vote(padded, rows[some], row_weights[some], *columns, result[some]), size[0], workers
        )
        return result

    return host.run(resize, labels)


def resample(labels: Array, size: tuple[int, int]) -> Array:
    """By nearest neighbours."""
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(labels.shape, size))
    return labels[rows][:, columns]


def compact(labels: Tensor) -> tuple[Tensor, Tensor]:
    """The labels renumbered from 0 as int32, and each new label's old value."""
    values, renumbered = torch.unique(labels, return_inverse=True)
    return renumbered.int(), values.long()


def overlay(layers: Tensor) -> tuple[Tensor, Tensor]:
    """The common refinement of label maps [k, H, W] with values ≥ 0, and each map's label [k, n] of its regions."""

    def refine(flat: Array) -> tuple[Array, Array]:
        starts = np.flatnonzero(np.r_[True, (flat[:, 1:] != flat[:, :-1]).any(0)])  # of runs: far fewer than pixels
        common = np.zeros(len(starts), np.int64)
        for runs in flat[:, starts]:
            common = np.unique(common * (int(runs.max()) + 1) + runs, return_inverse=True)[1]
        example = np.empty(common.max() + 1, np.int64)
        example[common] = starts
        labels = np.repeat(common.astype(np.int32), np.diff(starts, append=flat.shape[1]))
        return labels.reshape(layers.shape[1:]), flat[:, example].astype(np.int64)

    return host.run(refine, layers.flatten(1))


def _taps(old: int, new: int) -> tuple[Array, Array]:
    position = (np.arange(new) + 0.5) * old / new
    offset = position % 1
    weights = np.stack([(1 - offset) ** 2 / 2, 0.5 + offset * (1 - offset), offset**2 / 2], 1)
    return position.astype(np.int64), weights.astype(np.float32)


@kernel
def _vote(padded: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array, out: Array) -> None:
    present, support = np.empty(9, np.int32), np.empty((9, 3), np.float32)
    for y in range(len(rows)):
        loaded, count = -1, 0
        for x in range(len(columns)):
            if columns[x] != loaded:
                loaded, count = columns[x], 0
                for dy in range(3):
                    for dx in range(3):
                        label, k = padded[rows[y] + dy, loaded + dx], 0
                        while k < count and present[k] != label:
                            k += 1
                        if k == count:
                            present[k], support[k, 0], support[k, 1], support[k, 2] = label, 0, 0, 0
                            count += 1
                        support[k, dx] += row_weights[y, dy]
            best, most = 0, -1.0
            for k in range(count if count > 1 else 0):
                votes = 0.0
                for dx in range(3):
                    votes += support[k, dx] * column_weights[x, dx]
                if votes > most:
                    best, most = k, votes
            out[y, x] = present[best]
