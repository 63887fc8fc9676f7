"""A self-contained page for exploring one image's proposals."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pml_torch.energy.energy import Energy
from pml_torch.outputs.picture import overlay
from pml_torch.regions.resampling import resize_labels
from pml_torch.runtime import host
from pml_torch.structures.proposals import Proposals
from pml_torch.structures.scene import Scene


def page(name: str, pixels: Tensor, proposals: Proposals, scene: Scene, energy: Energy) -> str:
    photo = overlay(pixels, [])
    labels = host.to_numpy(resize_labels(proposals.superpixels, (photo.height, photo.width)))
    data = {
        "name": name,
        "photo": _data_url(photo, "jpeg"),
        "labels": _data_url(Image.fromarray(np.dstack([labels, labels >> 8, labels >> 16]).astype(np.uint8)), "png"),
        "members": [
            base64.b64encode(row.tobytes()).decode() for row in np.packbits(host.to_numpy(proposals.members), axis=1)
        ],
        "scores": proposals.scores.tolist(),
        "iou": proposals.predicted_iou.tolist(),
        "areas": proposals.areas.tolist(),
        "maps": {
            title: _data_url(Image.fromarray(values), "png") for title, values in _cue_maps(scene, energy).items()
        },
    }
    template = Path(__file__).with_name("viewer.html").read_text(encoding="utf-8")
    return template.replace("$DATA", json.dumps(data).replace("<", "\\u003c"))  # so that no name can end the script


def _cue_maps(scene: Scene, energy: Energy) -> dict[str, np.ndarray]:
    graph = scene.graph
    maps = {"contours (UCM)": graph.paint_edges(scene.ucm)}
    if scene.encoding is not None:
        maps["objectness"] = scene.encoding.objectness.sigmoid()[graph.labels]
    for name, cost in zip(energy.names, energy.pairwise_features(scene)):
        if cost.any():
            # Some cues grow with a boundary's length; per pixel they all lie in [0, 1].
            cost = cost / graph.length if cost.max() > 1.01 else cost
            maps[f"{name}: bright is cheap to cut"] = graph.paint_edges(1 - cost / cost.max())
    return {title: host.to_numpy((255 * values).clamp(0, 255).to(torch.uint8)) for title, values in maps.items()}


def _data_url(image: Image.Image, kind: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
