"""Label maps at another size, with smooth boundaries, and overlaid on one another."""

import numpy as np
import torch
from torch import Tensor

from pml_torch import host
from pml_torch.jit import Array, kernel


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


def overlay(layers: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The common refinement of label maps [H, W] with values ≥ 0, and for each map its label of each new region."""
    common = torch.zeros_like(layers[0])
    parents: list[Tensor] = []
    for layer in layers:
        span = int(layer.max()) + 1
        common, pairs = compact(common.long() * span + layer)
        parents = [parent[pairs // span] for parent in parents] + [pairs % span]
    return common, parents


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
