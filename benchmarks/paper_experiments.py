"""The experiments and figures of the Parametric Min-Loss paper.

The variants are trained on VOC train first, and kept in DIR. Masks are ranked by vgg-shared, or on a GPU by vgg.
"""

import json
from collections import defaultdict
from pathlib import Path

import common
import numpy as np
import paper_figures
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pml_torch
from pml_torch import checkpoint
from pml_torch.data import coco, voc
from pml_torch.learning.stages.ranker import best_iou
from pml_torch.metrics.recall import Recall
from pml_torch.structures.masks import mask_boxes

KS = [1, 3, 10, 30, 100, 300, 1000, 1585, 10_000]
OURS, BASELINES = "Parametric Min-Loss", {"Multi-cue": "multicue", "Superpixel Closure": "superpixel_closure"}
GROUPING_CUES = ("colour", "texture", "closure", "symmetry")
VGG_IMAGES, VGG_BOXES = 6, 300


def train_variants(paper, root, out):
    """The variants as (cue weights, changes to the config), by panel; and the events of the full model's run."""

    def weights(name, *overrides):
        kept = ["init=paper", "symmetry.steps=0", "ranker.steps=0", "vgg.images=0", "model.ranker=closure"]
        return checkpoint.cue_weights(
            checkpoint.read(common.trained(out / name, f"data.root={root}", *kept, *overrides))
        )

    ours, unseeded = {OURS: (paper.cue_weights, {})}, {"seed_count": 0, "mixture_components": 0}
    baselines = {label: (weights(name, f"model={name}"), unseeded) for label, name in BASELINES.items()}
    weights("rounds", "model=paper")
    events = EventAccumulator(str(out / "rounds/tensorboard"), {"histograms": 0}).Reload()
    rounds = zip(*([event.value for event in events.Scalars(f"weights/{cue}")] for cue in paper.cue_weights))
    learning = {
        f"round {index}" if index > 1 else "round 1: S-SVM": (dict(zip(paper.cue_weights, values)), {})
        for index, values in enumerate(rounds, 1)
    }
    learning["joint optimum"] = weights("joint", "model=paper", "learner=joint"), {}
    cues = {"seeds alone": (paper.cue_weights | dict.fromkeys(GROUPING_CUES, 0), {})}
    for cue in GROUPING_CUES:
        rest = ",".join(name for name in paper.cue_weights if name != cue)
        cues[f"without {cue}"] = weights(f"without-{cue}", "model=paper", f"model.cues=[{rest}]"), {}
    return {"methods": ours | baselines, "learning": learning, "cues": ours | cues}, events


def recalls(paper, variants, samples, ranker):
    """Each variant's `Recall` and mean number of masks. A box that several variants propose is scored once."""
    found, counts = defaultdict(lambda: Recall(KS)), defaultdict(list)
    for _, scene, overlap, known in common.labelled_scenes(paper, samples):
        found_by = [common.candidates_with(paper, scene, own, **config) for own, config in variants.values()]
        boxes = torch.cat([mask_boxes(members, scene.graph.boxes) for members in found_by])
        scores = paper.networks.vgg(scene.pixels[0].to(paper.networks.vgg.svm.device), boxes, ranker).cpu()
        for name, members, own in zip(variants, found_by, scores.split([len(members) for members in found_by])):
            found[name].add(best_iou(members[own.argsort(descending=True)], overlap, known).nan_to_num().numpy())
            counts[name].append(len(members))
    return found, {name: np.mean(own) for name, own in counts.items()}


def compare_rankers(paper, samples):
    """Both VGG rankers on the same masks, which are evenly spaced in the order of closure."""
    found, agreement = defaultdict(lambda: Recall([10, 30, 100])), []
    for _, scene, overlap, known in common.labelled_scenes(paper, samples[:VGG_IMAGES]):
        members = paper.predictor.masks(scene, paper.predictor.seeds(scene))[0]
        members = members[torch.linspace(0, len(members) - 1, min(VGG_BOXES, len(members))).long()]
        pixels, boxes = scene.pixels[0].to(paper.networks.vgg.svm.device), mask_boxes(members, scene.graph.boxes)
        scores = {name: paper.networks.vgg(pixels, boxes, name).cpu() for name in ("vgg", "vgg-shared")}
        agreement.append(spearmanr(*scores.values()).statistic)
        for name, own in (scores | {"closure": -torch.arange(len(members))}).items():
            found[name].add(best_iou(members[own.argsort(descending=True)], overlap, known).nan_to_num().numpy())
    print(f"\n{VGG_IMAGES} images of {VGG_BOXES} boxes: Spearman's ρ of vgg and vgg-shared is {np.mean(agreement):.2f}")
    for name, recall in found.items():
        print(f"{name:12}ABO at 10, 30 and 100:", *(f"{value:.3f}" for value in recall.curves()["ABO"]))


def report(axes, title, names, found, counts):
    print(f"\n{title:22}masks  ABO@10    @100   @1000     all   all, less the first row's (95% interval)")
    for name in names:
        curve, first = found[name].curves()["ABO"], found[next(iter(names))]
        change = common.mean_with_interval([(own - other)[:, -1] for own, other in zip(found[name].rows, first.rows)])
        shown = "".join(f"{curve[KS.index(k)]:8.3f}" for k in (10, 100, 1000, KS[-1]))
        print(f"{name:22}{counts[name]:5.0f}{shown}   {change}", flush=True)
        axes.semilogx(KS, curve, label=name)
    axes.set(title=title, xlabel="proposals an image", ylabel="ABO", ylim=(0, 0.9))
    axes.grid(alpha=0.3)
    axes.legend(fontsize=7)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--voc", type=Path, metavar="ROOT", required=True)
    parser.add_argument("--coco", type=Path, metavar="JSON_OR_ROOT")
    parser.add_argument("--images", type=int, help="of each val set; default: all")
    parser.add_argument("--out", type=Path, default=Path("evaluation/paper"), metavar="DIR")
    arguments = parser.parse_args()
    paper, ranker = pml_torch.load("paper", "cpu", ranker="vgg-shared"), "vgg-shared"
    if torch.cuda.is_available():
        paper.networks.vgg, ranker = paper.networks.vgg.cuda(), "vgg"
    panels, events = train_variants(paper, arguments.voc, arguments.out)
    variants = {name: variant for panel in panels.values() for name, variant in panel.items()}
    for name, (weights, _) in variants.items():
        print(f"{name:22}", json.dumps({cue: float(f"{weight:.3g}") for cue, weight in weights.items()}))
    paper_figures.draw(paper, events, arguments.out)

    figure, samples = Figure((14, 3.6), layout="constrained"), voc.samples(arguments.voc, "val")[: arguments.images]
    on_voc, on_coco, *others = figure.subplots(1, 4)
    results = recalls(paper, variants, samples, ranker)
    for axes, (title, names) in zip([on_voc, *others], panels.items()):
        report(axes, f"VOC: {title}", names, *results)
    if arguments.coco:
        results = recalls(paper, panels["methods"], coco.samples(arguments.coco, "val")[: arguments.images], ranker)
        report(on_coco, "COCO: methods", panels["methods"], *results)
    figure.savefig(arguments.out / "figure-7.png")
    compare_rankers(paper, samples)


if __name__ == "__main__":
    main()
