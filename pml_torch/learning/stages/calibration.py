"""Fitting the threshold and the outlines of `segment` to images that the networks were not trained on."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import ndimage

from pml_torch.config import Calibration
from pml_torch.inference import segmenting
from pml_torch.inference.tiling import TiledImage
from pml_torch.learning.settings import CalibrationSettings
from pml_torch.learning.team import Team
from pml_torch.learning.views import View
from pml_torch.metrics.objects import THRESHOLDS, ObjectScores
from pml_torch.proposer import Proposer
from pml_torch.runtime.jit import Array
from pml_torch.structures.tile import Tile

# The threshold and the outlines hardly interact, so each is tried with the other held still.
START = Calibration(threshold=0.25, smoothing=1.5, level=0.5)
BY_THRESHOLD = [
    replace(START, threshold=value)
    for value in (0.04, 0.06, 0.08, 0.11, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6)
]
BY_OUTLINE = [Calibration(START.threshold, *values) for values in product((1.0, 1.5, 2.5), (0.3, 0.4, 0.5, 0.6))]


def calibrate(model: Proposer, views: list[View], settings: CalibrationSettings, team: Team) -> None:
    """Stores the result in the model's config."""
    model.to(team.device)
    with model.networks.evaluating():  # once for all the threads
        totals = np.sum(team.map(lambda view: _tallies(model, view), views, "calibrating"), 0)
    by_threshold, by_outline = np.split(totals, [len(BY_THRESHOLD)])
    if not by_threshold[:, 2].any():
        team.print("\nNo held-out object was found, so `segment` is not calibrated.")
        return
    found, true, hits = by_threshold[:, :3].T
    weight = settings.recall_weight**2
    # Few images make a jagged curve, whose highest point is mostly luck.
    curve = ndimage.convolve1d((1 + weight) * hits / (weight * true + found), [0.25, 0.5, 0.25], mode="nearest")
    best = int(curve.argmax())
    outline = BY_OUTLINE[(by_outline[:, 3] / by_outline[:, :2].sum(1)).argmax()]
    config = model.config
    config.object_threshold = BY_THRESHOLD[best].threshold
    config.outline_smoothing, config.outline_level = outline.smoothing, outline.level
    team.print(
        f"\nOn {len(views)} held-out view(s), {config.calibration} finds {found[best] / len(views):.1f} objects each, "
        f"with precision {hits[best] / max(found[best], 1):.3f} and recall {hits[best] / true[best]:.3f}."
    )


def _tallies(model: Proposer, view: View) -> Array:
    """For each trial, the objects found, the true ones, the matches, and their mean number over the IoU thresholds."""
    truth, pixels = view.sample.truth(), view.pixels()
    canvas = min(truth.size, view.size)
    image = TiledImage(truth.size, canvas, [Tile.whole(pixels, view.size, canvas)])
    with model.networks.inference():
        parts = model.predictor.candidates(list(image.tiles))
    (choice,), rows = segmenting.choices(image, parts, model.config, BY_THRESHOLD[0].threshold), []
    for trial in BY_THRESHOLD + BY_OUTLINE:
        chosen, scores = choice[choice.scores > trial.threshold], ObjectScores()
        labels = segmenting.labelled(image, [chosen], trial, model.workers)[0]
        scores.add(labels[:, ::-1] if view.flip else labels, truth)
        hits = (np.array(scores.matched)[:, None] >= THRESHOLDS).sum(0)
        rows.append([*scores.totals, hits[0], hits.mean()])
    return np.array(rows)
