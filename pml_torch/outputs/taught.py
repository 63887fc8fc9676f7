"""A teacher's labels of one image as the bytes of each format. docs/teacher.md describes them."""

from dataclasses import dataclass

from pycocotools import mask as coco_mask

from pml_torch.data.sample import Truth
from pml_torch.io.image import Image
from pml_torch.outputs import coco_set
from pml_torch.outputs.encoding import written
from pml_torch.outputs.job import Job
from pml_torch.outputs.picture import overlay, with_legend

COLOURS = {"object": (255, 176, 0), "part": (255, 64, 200), "stuff": (60, 160, 255)}


@dataclass
class Taught:
    job: Job
    image: Image
    truth: Truth


def overlay_jpeg(result: Taught) -> bytes:
    picture = overlay(result.image.pixels, result.truth.objects, [COLOURS[kind] for kind in result.truth.kinds])
    return written(with_legend(picture, COLOURS).save, "jpeg", quality=90)


def coco_part(result: Taught) -> bytes:
    truth = result.truth
    annotations = [
        {
            "category_id": coco_set.CATEGORY_IDS[kind],
            "segmentation": {"size": mask["size"], "counts": mask["counts"].decode()},
            "area": int(coco_mask.area(mask)),
            "bbox": coco_mask.toBbox(mask).tolist(),
            "kind": kind,
            "score": round(confidence, 4),
            "prompt": "box" if named else "point",
        }
        for mask, kind, confidence, named in zip(truth.objects, truth.kinds, truth.confidences, truth.named)
    ]
    return coco_set.part(result.job.image_id, result.job.location, truth.size, annotations)
