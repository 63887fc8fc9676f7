"""Proposals in the layouts of other tools. docs/formats.md describes each."""

import pickle
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from pml_torch.runtime.host import to_numpy
from pml_torch.structures.proposals import Proposals

DETECTRON2_XYXY_ABS = 0


def write_mcg(proposals: Proposals, file: BinaryIO) -> None:
    """MATLAB counts from 1, and MCG's boxes are inclusive y1 x1 y2 x2."""
    from scipy.io import savemat

    labels = np.empty((len(proposals), 1), object)
    for row, member in enumerate(to_numpy(proposals.members)):
        labels[row, 0] = (np.flatnonzero(member) + 1).astype(np.uint32)[None]
    content = {
        "superpixels": (to_numpy(proposals.superpixels) + 1).astype(np.uint32),
        "labels": labels,
        "scores": to_numpy(proposals.scores).astype(np.float64)[:, None],
        "bboxes": to_numpy(proposals.boxes).astype(np.float64)[:, [1, 0, 3, 2]] + [1, 1, 0, 0],
    }
    savemat(file, content, do_compression=True)


def write_label_png(proposals: Proposals, file: BinaryIO) -> None:
    Image.fromarray(to_numpy(proposals.label_map()).astype(np.uint16)).save(file, "png", compress_level=3)


def write_detectron2(images: Iterable[tuple[int | str, Proposals]], file: BinaryIO) -> None:
    content: dict[str, Any] = {"ids": [], "boxes": [], "objectness_logits": [], "bbox_mode": DETECTRON2_XYXY_ABS}
    for image_id, proposals in images:
        content["ids"].append(image_id)
        content["boxes"].append(to_numpy(proposals.boxes))
        content["objectness_logits"].append(to_numpy(proposals.scores.logit(1e-7)))
    pickle.dump(content, file, protocol=4)
