"""Our models, Selective Search, SAM and PyMaxflow in one run: time, memory, recall and our profile.

Each method has a process of its own, and they take each photo in turn. Exits with 1 if a target is missed.
"""

import multiprocessing
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import common
import numpy as np
from PIL import Image

FAST, QUALITY, SAM, PAPER = "Selective Search, fast", "Selective Search, quality", "SAM 2.1-tiny", "paper, closure"
KS = [100, 1000]
# A method, its yardstick, and the least speed that it must have as a multiple of the yardstick's.
TARGETS = [
    ("default", FAST, 1.5),
    ("default", SAM, 100),
    ("fast", FAST, 4),
    ("fine", "default", 1 / 6),
    (PAPER, QUALITY, 1),
]


def selective_search(mode):
    import cv2

    def search(photo):
        searcher = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        searcher.setBaseImage(np.ascontiguousarray(np.asarray(photo)[..., ::-1]))
        getattr(searcher, f"switchToSelectiveSearch{mode}")()
        return searcher.process()

    return search, lambda boxes: (boxes[: KS[-1]].astype(float), [])


def sam():
    from pycocotools import mask as coco_mask
    from transformers import pipeline

    from pml_torch.data.sample import encode

    def results(found):
        order = found["scores"].argsort(descending=True)[: KS[-1]]
        masks = [encode(np.asarray(found["masks"][index])) for index in order]
        return coco_mask.toBbox(masks), masks

    # Without its filters, which are for clean pictures and cost recall.
    options = {"points_per_crop": 32, "pred_iou_thresh": 0, "stability_score_thresh": 0, "crops_nms_thresh": 0.9}
    return partial(pipeline("mask-generation", "facebook/sam2.1-hiera-tiny", device="cpu"), **options), results


def ours(name, ranker=None):
    from pycocotools import mask as coco_mask

    import pml_torch

    return pml_torch.load(name, "cpu", ranker=ranker).propose, lambda found: (
        coco_mask.toBbox(found.rles()),
        found.rles(),
    )


METHODS = {FAST: partial(selective_search, "Fast"), QUALITY: partial(selective_search, "Quality"), SAM: sam}
METHODS |= {name: partial(ours, name) for name in ("default", "fast", "fine")} | {
    PAPER: partial(ours, "paper", "closure")
}


@cache
def method(name):
    propose, results = METHODS[name]()
    if name != SAM:
        propose(common.sample_photos()[0])
    return propose, results


def measure(name, photo):
    """In the method's own process: the seconds, the peak gigabytes so far, the boxes and the masks."""
    propose, results = method(name)
    start = time.perf_counter()
    found = propose(photo)
    return time.perf_counter() - start, common.peak_gigabytes(), *results(found)


def stages(name, photos):

    from pml_torch.cuts.solve import parametric_min_cut
    from pml_torch.inference import ordering, scenes
    from pml_torch.inference.pipeline import Pipeline
    from pml_torch.inference.predictor import Predictor
    from pml_torch.modeling.backbone import Backbone
    from pml_torch.modeling.contours import ContourDetector
    from pml_torch.ranking.rankers import Learned

    parts = {
        "backbone": Backbone.forward,
        "contours": ContourDetector.forward,
        "superpixels": scenes.scenes,
        "encoding": Predictor.encoded,
        "seed unaries": Predictor.believed,
        "cuts": parametric_min_cut,
        "ranker": Learned.__call__,
        "ordering": ordering.by_coverage,
    }
    *own, total = (
        common.profile(partial(method(name)[0], photos), [*parts.values(), Pipeline.__call__]) * 1000 / len(photos)
    )
    return ", ".join(f"{part} {ms:.0f}" for part, ms in zip([*parts, "rest"], [*own, total - sum(own)]))


def best_overlaps(boxes, masks, truth):
    """[objects, 4]: the best IoU of a box, and of a mask, among the top `KS`."""
    from pycocotools import mask as coco_mask

    from pml_torch.metrics.recall import overlaps

    of_boxes = coco_mask.iou(boxes, coco_mask.toBbox(truth.objects), [0] * len(truth.objects))
    of_masks = overlaps(masks, truth) if masks else of_boxes * np.nan
    return np.stack([iou[:k].max(0) for iou in (of_boxes, of_masks) for k in KS], 1)


def table(rows, count):
    """Print the methods that ran on the first `count` photos, and return each one's seconds and recalls."""
    print(f"\n{f'{count} photo(s)':28}seconds      GB   box ABO@100   @1000  mask ABO@100   @1000")
    summary = {}
    for name, own in rows.items():
        if len(own) >= count:
            seconds, gigabytes, best = zip(*own[:count])
            summary[name] = np.mean(seconds), *np.concatenate(best).mean(0)
            print(
                "{:28}{:7.3f}{:8.2f}{:14.3f}{:8.3f}{:14.3f}{:8.3f}".format(
                    name, summary[name][0], max(gigabytes), *summary[name][1:]
                )
            )
    return summary


def plot(summaries, path):
    from matplotlib.figure import Figure

    figure = Figure((5.5 * len(summaries), 3.8), layout="constrained")
    for axes, (count, summary) in zip(figure.subplots(1, len(summaries), squeeze=False)[0], summaries.items()):
        for name, (seconds, _, recall, *_) in summary.items():
            axes.semilogx(seconds, recall, "o", color="gray" if name in (FAST, QUALITY, SAM) else "C0")
            axes.annotate(name, (seconds, recall), (5, 3), textcoords="offset points", fontsize=8)
        axes.set(title=f"{count} photos", xlabel="seconds a photo", ylabel="box ABO at 1,000")
        axes.margins(0.25, 0.1)
        axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"\nWrote {path}")


def main():
    import solver

    from pml_torch.data import voc

    parser = common.parser(__doc__)
    parser.add_argument("--voc", type=Path, metavar="ROOT", help="default: the sample photos, with no recall")
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--sam", type=int, default=3, metavar="N", help="photos that SAM runs on")
    parser.add_argument("--cuts", type=Path, metavar="NPZ", help="graphs for the solver")
    parser.add_argument("--out", type=Path, default=Path("evaluation"), metavar="DIR")
    arguments = parser.parse_args()
    samples = voc.samples(arguments.voc, arguments.split)[: arguments.images] if arguments.voc else []
    photos = [Image.open(sample.path).convert("RGB") for sample in samples] or common.sample_photos()

    processes = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in METHODS}
    rows = defaultdict(list)
    for index, photo in enumerate(photos):
        for name in (name for name in METHODS if name != SAM or index < arguments.sam):
            seconds, gigabytes, *found = processes[name].submit(measure, name, photo).result()
            best = best_overlaps(*found, samples[index].truth()) if samples else np.full((1, 4), np.nan)
            rows[name].append((seconds, gigabytes, best))
    summaries = {count: table(rows, count) for count in sorted({*map(len, rows.values())}, reverse=True)}
    if samples:
        plot(summaries, arguments.out / "peers.png")
    print()
    for name in ("default", "fast", "fine"):
        print(f"{name}, ms a photo:", processes[name].submit(stages, name, photos).result())
    for process in processes.values():
        process.shutdown()

    print()
    missed = []
    for name, yardstick, least in TARGETS:
        if both := next((summary for summary in summaries.values() if yardstick in summary), None):
            missed.append(common.misses(f"speed of {name} over {yardstick}", both[yardstick][0] / both[name][0], least))
    print()
    return solver.main(arguments.cuts) or any(missed)


if __name__ == "__main__":
    sys.exit(main())
