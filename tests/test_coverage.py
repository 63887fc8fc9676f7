import numpy as np
import pytest
import torch

from pml_torch.ranking.coverage import cover
from pml_torch.ranking.overlaps import LEAST_IOU, SAMPLES
from pml_torch.runtime import heap
from pml_torch.runtime.jit import kernel


@pytest.mark.parametrize("seed", range(8))
def test_each_mask_has_the_highest_gain_by_dense_overlaps(seed):
    random = np.random.default_rng(seed)
    # Two groups of superpixels over a row of pixels. Sizes divide the samples, so that the overlaps are exact.
    pixels = np.arange(2 * SAMPLES)
    parents = np.stack([pixels // 2, np.where(pixels < 192, pixels // 4, -1)])
    groups = []
    for count in parents.max(1) + 1:
        starts, lengths = random.integers(0, count - 32, (30, 1)), 2 ** random.integers(2, 6, (30, 1))
        groups.append((np.arange(count) >= starts) & (np.arange(count) < starts + lengths))
    quality = random.random(60)
    rows, scores = cover(
        list(map(torch.tensor, groups)), torch.tensor(parents), torch.ones(len(pixels)), torch.tensor(quality), 99, 1e9
    )

    masks = np.concatenate([group[:, own] & (own >= 0) for group, own in zip(groups, parents)]).astype(float)
    shared = masks @ masks.T
    fit = ((shared / (masks.sum(1) + masks.sum(1)[:, None] - shared) - LEAST_IOU) / (1 - LEAST_IOU)).clip(0)
    chance, covered = quality**3 / (fit @ quality**2), np.zeros(60)
    for row, score in zip(rows, scores):
        gains = (fit - covered).clip(0) @ chance
        assert (gains[row], score) == pytest.approx((gains.max(), np.tanh(gains.max())), abs=1e-5)
        covered = np.maximum(covered, fit[row])
    assert len(rows) == len(np.unique(masks, axis=0))


def test_the_heap_sorts():
    @kernel
    def order(keys):
        queue = heap.empty(len(keys))
        for item in range(len(keys)):
            heap.push(queue, keys[item], item)
        return [heap.pop(queue) for _ in keys]

    keys = np.r_[np.random.default_rng(0).normal(size=200).round(1) + 0.0, -np.inf, np.inf, 1e-30].astype(np.float32)
    assert order(keys) == sorted(zip(keys.tolist(), range(len(keys))))
