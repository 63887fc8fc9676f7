"""Final objects: their measures, outlines and scores, against scikit-image, pycocotools and dense matching."""

import numpy as np
import pytest
import shapely
import torch
from drawn import awkward_labels, objects_of
from pycocotools import mask as coco_mask
from scipy.optimize import linear_sum_assignment
from skimage.measure import regionprops

from pml_torch.data.sample import Truth, decode, encode
from pml_torch.errors import InputError
from pml_torch.io.image import Image
from pml_torch.metrics.objects import ObjectScores
from pml_torch.structures.objects import Objects


def test_the_table_agrees_with_scikit_image():
    labels = awkward_labels()
    values = np.random.default_rng(0).integers(0, 65536, (*labels.shape, 2)).astype(np.uint16)
    table = objects_of(labels, Image(torch.zeros(3, *labels.shape, dtype=torch.uint8), values)).table()
    for row, region in enumerate(regionprops(labels, values)):
        top, left, bottom, right = region.bbox
        expected = {"id": region.label, "area": region.area, "x1": left, "y1": top, "x2": right, "y2": bottom}
        expected |= {"centroid_x": region.centroid[1] + 0.5, "centroid_y": region.centroid[0] + 0.5}
        expected |= {"perimeter": region.perimeter_crofton, "mean_1": region.intensity_mean[1]}
        assert {name: table[name][row] for name in expected} == pytest.approx(expected)
    assert table["perimeter"][0] == pytest.approx(2 * np.pi * 40, rel=0.01)
    assert table["circularity"][0] > 0.98 > 0.5 > table["circularity"][1]


def test_a_mean_leaves_out_missing_values():
    values = np.array([[[1.0], [np.nan], [3.0]]], np.float32)
    image = Image(torch.zeros(3, 1, 3, dtype=torch.uint8), values)
    assert objects_of(np.ones((1, 3)), image).table()["mean_0"].tolist() == [2]


def test_no_objects():
    nothing = Objects(torch.zeros(4, 5, dtype=torch.int32), torch.zeros(0)).to("cpu")
    assert (len(nothing), nothing.boxes.shape, nothing.polygons(), len(nothing.table()["area"])) == (0, (0, 4), [], 0)


@pytest.mark.parametrize("labels", [awkward_labels(), np.random.default_rng(0).integers(0, 4, (24, 24))])
def test_polygons_are_valid_and_fill_as_their_masks(labels):
    objects = objects_of(labels)
    y, x = np.indices(labels.shape) + 0.5
    for label, (rings, shape) in enumerate(zip(objects.polygons(), objects.shapes(), strict=True), 1):
        drawn = decode(coco_mask.merge(coco_mask.frPyObjects([ring.ravel() for ring in rings], *labels.shape)))
        for filled in (drawn, shapely.contains_xy(shape, x, y), shapely.intersects_xy(shape, x, y)):
            assert (filled & (labels == label)).sum() >= 0.97 * (filled | (labels == label)).sum()
        assert shape.is_valid


def test_a_disc_has_few_corners():
    assert len(objects_of(awkward_labels()).polygons()[0][0]) <= 40


def test_scores_agree_with_dense_matching():
    random, scores, matched, counts = np.random.default_rng(0), ObjectScores(), [], []
    for _ in range(5):
        found = np.kron(random.permutation(36).reshape(6, 6) * (random.random((6, 6)) < 0.7), np.ones((10, 10), int))
        true = [encode(np.roll(found == label, random.integers(-3, 4, 2), (0, 1))) for label in found[::10, ::10].flat]
        true = [true[index] for index in random.integers(0, 36, 30)]  # so some overlap
        scores.add(found, Truth((60, 60), true))
        iou = coco_mask.iou([encode(found == label) for label in np.unique(found)[1:]], true, [0] * 30)
        matched += iou[linear_sum_assignment(iou * (iou >= 0.5), maximize=True)].tolist()
        counts.append(len(iou))
    hits = np.array([sum(iou >= level for iou in matched) for level in (0.5, 0.6, 0.7, 0.8, 0.9)])
    f1 = 2 * hits / (sum(counts) + 150)
    expected = [hits[0] / sum(counts), hits[0] / 150, f1[0], f1.mean(), sum(abs(count - 30) for count in counts) / 150]
    assert list(scores.figures().values()) == pytest.approx(expected) and hits[0] > hits[2] > 0


def test_void_parts_and_empty_images_in_scores():
    found, scores = np.array([[1, 1, 1, 0, 2]]), ObjectScores()
    masks = [encode(np.array([row])) for row in ([1, 0, 0, 0, 0], [0, 0, 0, 1, 0], [0, 1, 1, 0, 1])]
    scores.add(found, Truth((1, 5), masks[:2], kinds=["object", "part"], void=masks[2]))
    assert scores.figures()["F1"] == 1
    scores.add(found, Truth((1, 5)))
    scores.add(0 * found, Truth((1, 5), masks[:1]))
    scores.add(np.array([[0, 0, 0, 0, 7]]), Truth((1, 5), masks[:1]))
    assert scores.totals == (4, 3) and scores.figures()["count_error"] == 1
    with pytest.raises(InputError, match="5×1 pixels, and their truth 1×5"):
        scores.add(found, Truth((5, 1)))
