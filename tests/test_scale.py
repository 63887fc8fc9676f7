"""Training at the objects' scale."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from drawn import white_shapes
from PIL import Image

from pml_torch.data.sample import Sample, Truth, decode
from pml_torch.inference.predictor import Predictor
from pml_torch.io.selection import EVERYTHING
from pml_torch.learning.settings import CalibrationSettings
from pml_torch.learning.stages.calibration import calibrate
from pml_torch.learning.survey import Survey
from pml_torch.learning.team import Team
from pml_torch.learning.views import views_of


def squares(folder, size, side):
    """An image of white squares, 3 × `side` apart."""
    y, x = np.indices(size) // side
    labels = np.where((y % 3 == 1) & (x % 3 == 1), 1000 * y + x, 0)
    Image.fromarray(labels > 0).convert("L").save(folder / f"{size}.png")
    return Sample(folder / f"{size}.png", str(size), lambda: Truth.from_labels(labels))


def adapted(model, sample):
    return replace(model.config, **Survey.of([sample], EVERYTHING, Team(torch.device("cpu"))).adaptation(model.config))


def test_the_scale_follows_the_objects_and_not_the_image(model, tmp_path):
    small, large = (adapted(model, squares(tmp_path, size, 10)) for size in ((240, 240), (600, 900)))
    assert small.diameter == large.diameter == pytest.approx(2 * np.sqrt(100 / np.pi), abs=0.1)
    assert small.zoom == large.zoom > 2 and large.superpixel_area < model.config.superpixel_area
    assert large.seed_count >= (large.tile_side / large.zoom / 30) ** 2  # as many as a tile has squares


def test_the_tiles_of_a_large_image_keep_their_labels_in_place(model, tmp_path):
    sample = squares(tmp_path, (600, 900), 10)
    config = adapted(model, sample)
    views = views_of(sample, sample.truth(), config, [1, -1], most_tiles=2)
    assert len({view.key for view in views}) == len({view.image_key for view in views}) == 4
    for view in views:
        truth = view.sample.truth()
        assert np.divide(view.size, truth.size) == pytest.approx(config.zoom, rel=0.01)
        assert len(truth.kinds) == len(truth.objects) > 50
        labelled = view.warp(np.any([decode(mask) for mask in truth.objects], 0))
        assert (labelled == (view.pixels()[0].numpy() > 127)).mean() > 0.995


def test_calibration_finds_the_threshold_between_true_and_false_objects(model, tmp_path, monkeypatch):
    def unsure_of_the_lower_half(*arguments):
        (own,) = white_shapes(*arguments)
        quality = own.scores.quality * torch.where(own.graph.centre[:, 1] < 60, 0.6, 0.35)  # .54 and .315
        return [replace(own, scores=own.scores._replace(quality=quality))]

    monkeypatch.setattr(Predictor, "candidates", unsure_of_the_lower_half)
    monkeypatch.setattr(model, "config", replace(model.config, min_side=120))
    sample = squares(tmp_path, (120, 120), 10)
    truth = Truth(sample.truth().size, sample.truth().objects[:8])  # the upper half
    sample.truth, settings = lambda: truth, CalibrationSettings(scales=[-1], recall_weight=1)
    calibrate(model, views_of(sample, truth, model.config, settings.scales), settings, Team(torch.device("cpu")))
    assert model.segment(sample.path).areas.tolist() == pytest.approx([100] * 8, abs=4)
