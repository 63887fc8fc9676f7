"""What the benchmarks share. It imports nothing heavy, so that a peer's process is charged only for its own memory."""

import argparse
import cProfile
import pstats
import re
from pathlib import Path

import numpy as np
from PIL import Image

from pml_torch.runtime.files import SAMPLES

ROOT = Path(__file__).parent.parent


def parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def sample_photos(size=(500, 375)):
    return [Image.open(path).resize(size) for path in sorted(SAMPLES.glob("*.jpg"))]


def misses(name, value, least=-np.inf, most=np.inf):
    """Print a figure beside its target, and return whether it misses it."""
    missed, target = not least <= value <= most, f"≤ {most:g}" if most < np.inf else f"≥ {least:g}"
    print(f"{name:58}{value:9.3f}   target {target}{'   MISSED' * missed}")
    return missed


def peak_gigabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def profile(work, functions):
    """The seconds that this thread spends in each of `functions` during `work()`."""
    with cProfile.Profile() as profiler:
        work()
    times = pstats.Stats(profiler).stats
    keys = ((f.__code__.co_filename, f.__code__.co_firstlineno, f.__code__.co_name) for f in functions)
    return np.array([times[key][3] if key in times else 0 for key in keys])


def trained(run, *overrides):
    """The path of a run's model, which is trained first unless it is there."""
    from pml_torch.cli.main import main

    if not (run / "model.pt").is_file():
        arguments = [f"resume={run}"] if (run / "config.yaml").is_file() else [*overrides, "val_images=0", f"out={run}"]
        if main(["train", *arguments]):
            raise SystemExit(1)
    return run / "model.pt"


def interval(statistic, images, rounds=1000):
    """The 95% bootstrap interval of `statistic(indices)`, over resampled images."""
    draws = np.random.default_rng(0).integers(0, images, (rounds, images))
    return np.quantile([statistic(draw) for draw in draws], [0.025, 0.975])


def mean_with_interval(values):
    """Of all the objects' values, which are given as one array an image."""
    totals, counts = np.array([(np.sum(own), len(own)) for own in values]).T
    low, high = interval(lambda draw: totals[draw].sum() / counts[draw].sum(), len(values))
    return f"{totals.sum() / counts.sum():+.3f} ({low:+.3f}, {high:+.3f})"


def labelled_scenes(model, samples):
    """Each image with objects: its sample and scene, and what `best_iou` needs of its truth."""
    from tqdm import tqdm

    from pml_torch.learning.labels import Labels
    from pml_torch.learning.views import views_of

    for sample in tqdm(samples, unit="image", leave=False):
        truth = sample.truth()
        scene = model.predictor.observe(sample.image().pixels)
        overlap, known, *_ = Labels.of(views_of(sample, truth, model.config, [1])[0], scene.graph.labels.numpy())
        if len(overlap):
            yield sample, scene, overlap, known


def candidates_with(model, scene, weights, **config):
    """The masks that a model finds in a scene with other cue `weights`, by name, and other fields of its `config`."""
    from dataclasses import replace
    from unittest.mock import patch

    from torch import nn

    vector = model.networks.energy.weights.new_tensor([weights.get(name, 0.0) for name in model.networks.energy.names])
    predictor = replace(model.predictor, config=replace(model.config, **config))
    with patch.dict(model.networks.energy._parameters, weights=nn.Parameter(vector, requires_grad=False)):
        return predictor.masks(scene, predictor.seeds(scene))[0]
