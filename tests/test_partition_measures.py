import csv

import numpy as np
import pytest
from conftest import SHARED, needs_shared
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

from pml_torch.data import bsds
from pml_torch.io import ucm
from pml_torch.metrics.partitions import COVERING, PRI, VOI, Benchmark, f_measure, measure


def ucm2_of(labels, level=0.5):
    grid = np.zeros((2 * labels.shape[0] + 1, 2 * labels.shape[1] + 1))
    grid[2:-1:2, 1::2], grid[1::2, 2:-1:2] = labels[1:] != labels[:-1], labels[:, 1:] != labels[:, :-1]
    return level * grid


@needs_shared
def test_objects_and_parts_are_the_published_values():
    root = SHARED / "data/BSDS500"
    samples = {sample.path.stem: sample for sample in bsds.samples(root, "val")}
    for row in csv.DictReader((root / "ucm2/val_expected.csv").read_text().splitlines()):
        ucm2, truths = ucm.read(root / f"ucm2/val/{row['image']}.mat"), samples[row["image"]].truth().partitions
        (ours,) = measure(ucm2, truths, np.array([float(row["threshold"])]))
        expected = [float(row[name]) for name in ("precision", "recall", "f")]
        assert [*ours[:2], f_measure(ours)] == pytest.approx(expected, abs=1e-5), row


@pytest.mark.parametrize("seed", range(5))
def test_the_classical_measures_match_other_libraries(seed):
    blocks, truth = np.random.default_rng(seed).integers(0, 3, (2, 4, 5)).repeat(3, 1).repeat(2, 2)
    ours = ucm.partition(ucm2_of(blocks), 0.1)
    row = measure(ucm2_of(blocks), [truth])[9]
    assert row[PRI] == pytest.approx(rand_score(truth.ravel(), ours.ravel()))
    assert row[VOI] == pytest.approx(variation_of_information(truth, ours).sum())
    iou = [
        [((truth == g) & (ours == s)).sum() / ((truth == g) | (ours == s)).sum() for s in np.unique(ours)]
        for g in range(3)
    ]
    assert row[COVERING] == pytest.approx(np.max(iou, axis=1)[truth].mean())


def test_each_image_gets_its_own_threshold_only_at_ois():
    halves, quarters = np.arange(64).reshape(8, 8) // 32, np.arange(64).reshape(8, 8) // 16
    ucm2 = np.maximum(ucm2_of(halves, 0.8), ucm2_of(quarters, 0.4))
    figures = Benchmark([measure(ucm2, [halves]), measure(ucm2, [quarters])]).figures()
    assert figures["F_op"]["OIS"] == 1 > figures["F_op"]["ODS"]
    assert figures["covering"] == {"ODS": 0.75, "OIS": 1}
    assert figures["VOI"] == pytest.approx({"ODS": 0.5, "OIS": 0})
