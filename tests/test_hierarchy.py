import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.io import loadmat, savemat
from scipy.spatial.distance import cdist
from sklearn.ensemble import IsolationForest, RandomForestRegressor
from sklearn.metrics import roc_auc_score

import pml_torch
from pml_torch import InputError
from pml_torch.cli.main import main
from pml_torch.hierarchy import linkage
from pml_torch.hierarchy.isolation import anomaly_scores
from pml_torch.hierarchy.learned import monotone
from pml_torch.io.ucm import partition
from pml_torch.learning.stages.pairs import fit_classifier
from pml_torch.modeling.pair_classifier import probability


@pytest.fixture(scope="module")
def default():
    return pml_torch.load("default", "cpu")


@pytest.fixture(scope="module")
def hierarchy(default, photo):
    return default.hierarchy(photo)


def same_partition(a, b):
    return len(np.unique(a * (b.max() + 1) + b)) == len(np.unique(a)) == len(np.unique(b))


def test_every_threshold_gives_closed_nested_regions(hierarchy):
    ucm2, finer = hierarchy.ucm2.numpy(), hierarchy.superpixels.numpy()
    assert ucm2.shape == (201, 301) and not ucm2[1::2, 1::2].any() and ucm2.max() <= 1
    for threshold in np.arange(0, 101) / 100:
        labels = partition(ucm2.astype(float), threshold)
        # Closed: no boundary above the threshold has the same region on both sides.
        assert np.array_equal(ucm2[2:-1:2, 1::2].astype(float) > threshold, labels[1:] != labels[:-1])
        assert np.array_equal(ucm2[1::2, 2:-1:2].astype(float) > threshold, labels[:, 1:] != labels[:, :-1])
        assert same_partition(labels, hierarchy.cut(threshold=threshold).numpy())
        assert len(np.unique(finer * (labels.max() + 1) + labels)) == len(np.unique(finer))
        finer = labels
    assert not finer.any()


@pytest.mark.parametrize("count", [1, 2, 7, 50])
def test_a_cut_has_as_many_connected_regions_as_asked(hierarchy, count):
    labels = hierarchy.cut(regions=count).numpy()
    assert [ndimage.label(labels == label)[1] for label in range(labels.max() + 1)] == [1] * count


@pytest.mark.parametrize("cut", [{}, {"threshold": 0.5, "regions": 2}, {"threshold": 2}, {"regions": 0}])
def test_a_bad_cut_is_refused(hierarchy, cut):
    with pytest.raises(InputError):
        hierarchy.cut(**cut)


def test_it_is_repeatable_and_makes_no_tensor_on_the_default_device(default, photo, hierarchy):
    with torch.device("meta"):
        assert default.hierarchy(photo).ucm2.equal(hierarchy.ucm2)


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (40, 30)])
def test_degenerate_images(default, model, size):
    for either in (default, model):
        result = either.hierarchy(Image.new("RGB", size[::-1], "teal"))
        assert result.ucm.shape == size and not result.cut(regions=1).any()


@pytest.mark.parametrize("seed", range(3))
def test_the_isolation_forest_scores_as_scikit_learns_does(seed):
    random = np.random.default_rng(seed)
    points = np.r_[random.normal(size=(570, 9)), random.normal(3, 2, (30, 9))].astype(np.float32)
    theirs = -IsolationForest(n_estimators=500, max_samples=0.25, random_state=seed).fit(points).score_samples(points)
    assert anomaly_scores(points, 2000) == pytest.approx(theirs, abs=0.03)
    assert anomaly_scores(np.ones((40, 9), np.float32), 10) == pytest.approx(0.5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sample_distances_are_scipys(metric):
    a, b = np.random.default_rng(0).normal([[[0]], [[1]]], 1, (2, 100 + linkage.PARTNERS, 9)).astype(np.float32)
    if metric == "cosine":
        a, b = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (a, b))
    ours = np.empty(5, np.float32)
    linkage._distances(a.T.copy(), b.T.copy(), 100, metric == "cosine", ours)
    table = np.array([cdist(a, b, metric).diagonal(shift)[:100] for shift in range(linkage.PARTNERS)])
    centroid = cdist(a[:100].mean(0)[None], b[:100].mean(0)[None], metric).item()
    expected = [table.min(), table.max(), table.mean(), np.median(table), centroid]
    assert ours == pytest.approx(expected if metric == "cosine" else np.log1p(expected), abs=3e-3)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("kind", ["logistic", "mlp", "forest"])
def test_stored_classifiers_predict(kind):
    features = np.random.default_rng(0).normal(5, [1, 100, 0.01], (12_000, 3)).astype(np.float32)
    different = features[:, 0] + features[:, 1] / 100 > 5
    arrays = [buffer.numpy() for buffer in fit_classifier(kind, features, different).buffers()]
    ours = [probability(row, *arrays) for row in features[:300]]
    assert roc_auc_score(different[:300], ours) > 0.97
    if kind == "forest":
        forest = RandomForestRegressor(20, max_depth=15, min_samples_leaf=400, min_samples_split=0.05, random_state=0)
        assert ours == pytest.approx(forest.fit(features, different).predict(features[:300]), abs=1e-5)


def test_levels_rise_and_follow_the_dissimilarities():
    line = np.linspace(0.1, 0.9, 200)
    levels = monotone(line + np.random.default_rng(0).normal(0, 0.03, 200))
    assert (np.diff(levels) >= 0).all() and levels == pytest.approx(line, abs=0.04)
    assert monotone(np.array([0.1, 0.3, 0.2, 0.5])).tolist() == pytest.approx([0.1, 0.3, 0.4, 0.5])


@pytest.mark.parametrize("size", [(100, 150), (800, 1200)])
def test_masks_are_unions_of_a_users_superpixels(model, photo, size):
    rows, columns = np.indices(size)
    labels = 7 * (rows * 10 // size[0] * 100 + columns * 12 // size[1])
    labels[1, 1] = -5  # too small to survive shrinking
    found = model.propose(Image.fromarray(photo).resize(size[::-1]), 5, superpixels=labels)
    assert len(found) == 5 and same_partition(found.superpixels.numpy(), labels + 5)
    with pytest.raises(InputError, match="shape"):
        model.propose(photo, superpixels=labels[1:])


def test_the_commands_write_score_and_reuse_a_ucm2(photo, hierarchy, tmp_path):
    for folder in ("images", "groundTruth"):
        (tmp_path / folder / "val").mkdir(parents=True)
    Image.fromarray(photo).save(tmp_path / "images/val/cup.png")
    truth = np.empty((1, 1), object)
    truth[0, 0] = {"Segmentation": hierarchy.cut(threshold=0.5).numpy() + 1}
    savemat(tmp_path / "groundTruth/val/cup.mat", {"groundTruth": truth})
    images, out = str(tmp_path / "images/val"), str(tmp_path / "out")

    assert main(["propose", images, "--format", "ucm", "--out", out]) == 0
    assert np.array_equal(loadmat(tmp_path / "out/cup.mat")["ucm2"], hierarchy.ucm2)
    assert Image.open(tmp_path / "out/cup.ucm.png").size == (150, 100)
    assert main(["evaluate", out, "--bsds", str(tmp_path), "--out", out]) == 0
    assert json.loads((tmp_path / "out/regions.json").read_text())["F_op"] == {"ODS": 1, "OIS": 1}
    assert main(["propose", images, "--model", "fast", "--superpixels", out, "--out", f"{out}2"]) == 0
    reused = pml_torch.Proposals.load(tmp_path / "out2/cup.npz").superpixels
    assert same_partition(reused.numpy(), hierarchy.superpixels.numpy())
