"""Where a model's recall is lost, what each part of it adds, and how well it predicts IoU.

python benchmarks/shortfall.py --voc ROOT | --coco JSON  [--model NAME] [--images N] [--ablate] [--prompts]
"""

import argparse
import copy
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from tqdm import tqdm

import pml_torch
from pml_torch.data import coco, voc
from pml_torch.data.sample import decode
from pml_torch.images import as_image, read_image
from pml_torch.learning.ranker import best_iou
from pml_torch.learning.store import superpixel_overlaps
from pml_torch.learning.views import views_of
from pml_torch.metrics.recall import THRESHOLDS, overlaps

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def ceiling(overlap, known):
    """Each object's IoU with its best union of superpixels, which takes them in order of purity."""
    order = (overlap / known.clamp_min(1e-6)).argsort(1, descending=True)
    shared = overlap.gather(1, order).cumsum(1)
    return (shared / (known[order].cumsum(1) + overlap.sum(1, keepdim=True) - shared)).amax(1)


def ablations(model):
    """Variants that share the model's networks. The remaining weights are not learned again."""

    def without(*names, **config):
        variant = copy.copy(model)
        variant._modules = {**model._modules, "energy": copy.deepcopy(model.energy)}
        variant.config = type(model.config)(**vars(model.config) | config)
        variant.energy.weights[[name in names for name in model.energy.names]] = 0
        return variant

    used = [name for name, weight in model.cue_weights.items() if weight > 0 and name != "colour_seed"]
    variants = {f"no {name}": without(name) for name in used}
    variants["no colour seeds"] = without(mixture_components=0)
    variants["no UCM regions"] = without(hierarchy_candidates=False)
    variants["thresholds, no cuts"] = without(*set(used) - {"same_object"})
    return variants


def prompt_scores(prepared, truth):
    """For each object: the first and the best of three masks for a click at its deepest pixel, and a box's first."""
    for index, rle in enumerate(truth.objects):
        mask = decode(rle)
        y, x = np.unravel_index(ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].argmax(), mask.shape)
        rows, columns = ndimage.find_objects(mask.astype(int))[0]
        start = time.perf_counter()
        answers = (
            prepared.prompt([(x, y)])[:3],
            prepared.prompt(box=(columns.start, rows.start, columns.stop, rows.stop))[:1],
        )
        milliseconds = (time.perf_counter() - start) * 1000 / 2
        click, box = (overlaps(answer.rles(), truth)[:, index] for answer in answers)
        yield click[:1].sum(), click.max(initial=0), box.sum(), milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", type=Path)
    parser.add_argument("--coco", type=Path)
    parser.add_argument("--model", default="default", help="one that does not zoom")
    parser.add_argument("--images", type=int)
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--prompts", action="store_true")
    arguments = parser.parse_args()
    samples = voc.samples(arguments.voc, "val") if arguments.voc else coco.samples(arguments.coco, "val")
    model = pml_torch.load(arguments.model, "cpu")
    variants = ablations(model) if arguments.ablate else {}

    best, areas, calibration, prompts = defaultdict(list), [], [], []
    for sample in tqdm(samples[: arguments.images]):
        truth = sample.truth()
        if not truth.objects:
            continue
        prepared = model.prepare(as_image(read_image(sample.path, truth.size)))
        scene = prepared.scene
        overlap, known = superpixel_overlaps(views_of(sample, truth, model.config, [1])[0], scene.graph.labels.numpy())
        if not len(overlap):
            continue
        pool = model.score(scene, *model.candidates(scene))
        ranked = model.order(pool, pool.labels.shape, 1000)
        iou = best_iou(ranked.members, overlap, known)
        best["superpixel ceiling"].append(ceiling(overlap, known))
        best["pool"].append(best_iou(pool.members, overlap, known).amax(0))
        for k in (1000, 100, 10):
            best[f"top {k}"].append(iou[:k].amax(0))
        for name, variant in variants.items():
            best[f"pool, {name}"].append(best_iou(variant.candidates(scene)[1], overlap, known).amax(0))
        areas.append(overlap.sum(1) * np.prod(truth.size) / scene.graph.labels.numel())
        calibration.append(torch.stack([ranked.predicted_iou, iou.amax(1)], 1)[:100])
        prompts += prompt_scores(prepared, truth) if arguments.prompts else []

    area = torch.cat(areas).numpy()
    print(f"{len(area)} objects\n{'':28}   ABO     AR   AR of " + ", ".join(SIZES))
    for name, parts in best.items():
        iou = torch.cat(parts).numpy()
        recall = (iou[:, None] >= THRESHOLDS).mean(1)
        by_size = " ".join(f"{recall[(area >= low) & (area < high)].mean():6.3f}" for low, high in SIZES.values())
        print(f"{name:28}{iou.mean():6.3f} {recall.mean():6.3f} {by_size}")
    predicted, actual = torch.cat(calibration).T
    for low in np.arange(0, 1, 0.2):
        chosen = (predicted >= low) & (predicted < low + 0.2)
        print(f"predicted IoU {predicted[chosen].mean():.2f}: true {actual[chosen].mean():.2f} ({chosen.sum()} masks)")
    if prompts:
        print("click {:.3f}, best of three {:.3f}, box {:.3f}, {:.1f} ms a prompt".format(*np.mean(prompts, axis=0)))


if __name__ == "__main__":
    main()
