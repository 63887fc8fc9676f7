"""A self-contained page for exploring one image's objects and proposals, and an index of such pages."""

import base64
import html
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from urllib.parse import quote

import numpy as np
from PIL import Image as Pillow

from pml_torch.io.image import Image
from pml_torch.outputs.cue_maps import CueMap
from pml_torch.outputs.encoding import compact_json, plain_numbers, written
from pml_torch.outputs.formats import PAGE
from pml_torch.outputs.job import Job
from pml_torch.outputs.picture import LARGEST_SIDE, painted_thumbnail, thumbnail
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.objects import Objects
from pml_torch.structures.proposals import Proposals

THUMBNAIL_SIDE = 200


@dataclass
class View:
    job: Job
    image: Image
    objects: Objects
    table: dict[str, np.ndarray]
    proposals: Proposals | None = None
    maps: list[CueMap] = field(default_factory=list)


class Viewable(Protocol):
    @property
    def view(self) -> View: ...


def page(result: Viewable) -> bytes:
    view = result.view
    layers = [view.objects.labels] + ([] if view.proposals is None else [view.proposals.superpixels])
    data = {
        "name": view.job.name,
        "link": _link(view.job),
        "size": view.image.size,
        "photo": _data_url(thumbnail(view.image.pixels, LARGEST_SIDE), "jpeg", quality=90),
        "runs": [_packed(column.astype("<u4")) for column in _runs([to_numpy(layer).ravel() for layer in layers])],
        "objects": {name: plain_numbers(column) for name, column in view.table.items()},
        "proposals": None if view.proposals is None else _proposals(view.proposals),
        "maps": [[one.title, one.meaning, _data_url(Pillow.fromarray(one.levels), "png")] for one in view.maps],
    }
    before, after = _source("viewer.html").replace("$SCRIPT", _source("viewer.js")).split("$DATA")
    return before.encode() + compact_json(data).replace(b"<", b"\\u003c") + after.encode()  # no name ends the script


def index_part(result: Viewable) -> bytes:
    view = result.view
    picture = _data_url(painted_thumbnail(view.image.pixels, view.objects, THUMBNAIL_SIDE), "jpeg", quality=75)
    return (
        f'<a href="{_link(view.job)}"><img loading="lazy" alt="" src="{picture}">'
        f"<span>{html.escape(view.job.name)}</span> <small>{len(view.objects)} object(s)</small></a>\n"
    ).encode(errors="backslashreplace")


def merge_index(parts: Iterable[bytes], file: BinaryIO) -> None:
    file.write(_source("index.html").encode())
    file.writelines(parts)


def link_part(result: Viewable) -> bytes:
    return _link(result.view.job).encode()


def merge_links(parts: Iterable[bytes], file: BinaryIO) -> None:
    """A script, since a page on a disk may load no other kind of file. Pages stay as they are when images are added."""
    file.write(f"linkPages({json.dumps([part.decode() for part in parts])});\n".encode())


def _proposals(proposals: Proposals) -> dict[str, Any]:
    return {
        "members": _packed(np.packbits(to_numpy(proposals.members), axis=1)),
        "score": plain_numbers(to_numpy(proposals.scores)),
        "iou": plain_numbers(to_numpy(proposals.predicted_iou)),
        "area": proposals.areas.tolist(),
        "kind": proposals.kinds,
    }


def _runs(layers: list[np.ndarray]) -> list[np.ndarray]:
    """The starts of the stretches in which none of the flat `layers` changes, and then each one's values."""
    changes = np.logical_or.reduce([layer[1:] != layer[:-1] for layer in layers])
    starts = np.append(0, np.flatnonzero(changes) + 1)
    return [starts, *(layer[starts] for layer in layers)]


def _link(job: Job) -> str:
    """From the output folder to the image's page."""
    return quote(os.fsencode(PAGE.path(job.stem)))


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


def _data_url(picture: Pillow.Image, kind: str, **options: Any) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(written(picture.save, kind, **options)).decode()}"
