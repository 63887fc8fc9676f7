"""Each model's recall on VOC and COCO val: against k, by object size, and on the categories that VOC lacks.

The proposals are kept in DIR/<model>-<set>, and a second run reuses them.
"""

from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure
from pycocotools import mask as coco_mask

from pml_torch.cli.inputs import from_set
from pml_torch.cli.main import main as pml
from pml_torch.cli.stored import from_json
from pml_torch.data import coco, voc
from pml_torch.metrics.recall import Recall, overlaps

KS = [1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000]
SHOWN = [KS.index(k) for k in (10, 100, 1000)]
# VOC's twenty, as COCO names them.
VOC_CATEGORIES = [
    "airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "dining table", "dog",
    "horse", "motorcycle", "person", "potted plant", "sheep", "couch", "train", "tv",
]  # fmt: skip


def score(path, samples):
    """The recall of a results file, and groups of its objects by name."""
    jobs, recall, areas, categories = from_set(samples), Recall(KS), [], []
    masks = from_json(path, jobs)
    for job in jobs:
        truth = job.sample.truth()
        recall.add(overlaps(masks(job, truth), truth))
        areas += map(coco_mask.area, truth.objects)
        categories += truth.categories
    size = np.digitize(areas, [32**2, 96**2])
    groups = {"all": size >= 0} | {name: size == index for index, name in enumerate(("small", "medium", "large"))}
    if categories:
        groups |= {"in VOC": np.isin(categories, VOC_CATEGORIES), "not in VOC": ~np.isin(categories, VOC_CATEGORIES)}
    return recall, groups


def main():
    parser = common.parser(__doc__)
    parser.add_argument("models", nargs="*", default=["default", "fast", "fine"])
    parser.add_argument("--voc", type=Path, metavar="ROOT")
    parser.add_argument("--coco", type=Path, metavar="JSON_OR_ROOT")
    parser.add_argument("--out", type=Path, default=Path("evaluation"), metavar="DIR")
    arguments = parser.parse_args()
    figure = Figure((10, 3.6), layout="constrained")
    for axes, (name, reader, measure) in zip(figure.subplots(1, 2), [("voc", voc, "ABO"), ("coco", coco, "AR")]):
        root = getattr(arguments, name)
        for model in arguments.models if root else []:
            label = Path(model).name
            out = arguments.out / f"{label}-{name}"
            if pml(["propose", f"--{name}", str(root), "--model", model, "--format", "coco", "--out", str(out)]):
                raise SystemExit(1)
            recall, groups = score(out / "proposals.json", reader.samples(root, "val"))
            for group, chosen in groups.items():
                curves = recall.curves(chosen)
                figures = (
                    f"{key} " + " ".join(f"{value:.3f}" for value in curves[key][SHOWN]) for key in ("ABO", "AR")
                )
                print(
                    f"{label:10}{name:6}{group:12}{chosen.sum():5} objects, at 10, 100 and 1000: ", *figures, sep="  "
                )
            axes.semilogx(KS, recall.curves()[measure], label=label)
            axes.set(title=name.upper(), xlabel="proposals an image", ylabel=measure)
            axes.grid(True, alpha=0.3)
            axes.legend()
    figure.savefig(arguments.out / "recall.png")


if __name__ == "__main__":
    main()
