"""The one list of result formats. `pml --help` reads it, so the code that writes them is imported on first use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, BinaryIO


@dataclass(frozen=True)
class Output:
    """A file for each image; or, with `merge`, one file that is made of a hidden part for each."""

    name: str  # under the output folder; `{stem}` stands for the image's
    encode: Callable[[Any], bytes | None]  # from an image's result; None where the format's other file holds it
    merge: Callable[[Iterable[bytes], BinaryIO], None] | None = None


Formats = dict[str, list[Output]]
COCO_SET = "annotations/instances_train.json"


def _export(function: str) -> Callable[..., Any]:
    return lambda *arguments: resolve_name(f"pml_torch.outputs.exports:{function}")(*arguments)


PROPOSAL_FORMATS: Formats = {
    "overlay": [Output("{stem}.jpg", _export("overlay_jpeg"))],
    "npz": [Output("{stem}.npz", _export("native_file"))],
    "coco": [Output("proposals.json", _export("coco_part"), _export("merge_json_lists"))],
    "detectron2": [Output("proposals.pkl", _export("detectron2_part"), _export("merge_detectron2"))],
    "mcg": [Output("{stem}.mat", _export("mcg_file"))],
    "labels": [Output("{stem}.png", _export("label_png"))],
    "html": [Output("{stem}.html", _export("viewer_page"))],
    "ucm": [Output("{stem}.mat", _export("ucm_file")), Output("{stem}.ucm.png", _export("ucm_png"))],
}
DEFAULT_PROPOSAL_FORMATS = ["overlay", "npz"]
