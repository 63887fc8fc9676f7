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
    rename: Callable[[str], str] = str  # for a path that `name` alone cannot give

    def path(self, stem: str) -> str:
        return self.rename(self.name.format(stem=stem))


Formats = dict[str, list[Output]]
COCO_SET = "annotations/instances_train.json"
SET_IMAGES = "images/train"


def _lazy(function: str) -> Callable[..., Any]:
    return lambda *arguments: resolve_name(f"pml_torch.outputs.{function}")(*arguments)


def _beside_the_index(page: str) -> str:
    return page.removesuffix("html") + "page.html" if page.casefold() == "index.html" else page


def _yolo_label(path: str) -> str:
    """YOLO looks for a label where the last folder named `images` is named `labels`."""
    return "/labels/".join(f"/{path}".rsplit("/images/", 1))[1:]


PAGE = Output("{stem}.html", _lazy("viewer:page"), rename=_beside_the_index)
VIEWER = [
    PAGE,
    Output("index.html", _lazy("viewer:index_part"), _lazy("viewer:merge_index")),
    Output("index.js", _lazy("viewer:link_part"), _lazy("viewer:merge_links")),
]

PROPOSAL_FORMATS: Formats = {
    "overlay": [Output("{stem}.jpg", _lazy("exports:overlay_jpeg"))],
    "npz": [Output("{stem}.npz", _lazy("exports:native_file"))],
    "coco": [Output("proposals.json", _lazy("exports:coco_part"), _lazy("exports:merge_json_lists"))],
    "detectron2": [Output("proposals.pkl", _lazy("exports:detectron2_part"), _lazy("exports:merge_detectron2"))],
    "mcg": [Output("{stem}.mat", _lazy("exports:mcg_file"))],
    "labels": [Output("{stem}.png", _lazy("exports:label_png"))],
    "html": VIEWER,
    "ucm": [Output("{stem}.mat", _lazy("exports:ucm_file")), Output("{stem}.ucm.png", _lazy("exports:ucm_png"))],
}
DEFAULT_PROPOSAL_FORMATS = ["overlay", "npz"]

OBJECT_FORMATS: Formats = {
    "labels": [Output("{stem}.png", _lazy("segmented:label_png")), Output("{stem}.tif", _lazy("segmented:label_tiff"))],
    "overlay": [Output("{stem}.jpg", _lazy("segmented:overlay_jpeg"))],
    "csv": [
        Output("objects.csv", _lazy("tables:objects_part"), _lazy("tables:merge")),
        Output("counts.csv", _lazy("tables:count_part"), _lazy("tables:merge")),
    ],
    "html": VIEWER,
    "coco": [Output(COCO_SET, _lazy("annotations:coco_part"), _lazy("annotations:merge_coco"))],
    "yolo": [
        Output(SET_IMAGES + "/{stem}.txt", _lazy("annotations:yolo_lines"), rename=_yolo_label),
        Output("data.yaml", lambda _: b"", _lazy("annotations:merge_yolo")),
    ],
    "labelme": [Output(SET_IMAGES + "/{stem}.json", _lazy("annotations:labelme_file"))],
    "geojson": [Output("{stem}.geojson", _lazy("annotations:geojson_file"))],
    "imagej": [Output("{stem}.rois.zip", _lazy("annotations:imagej_zip"))],
    "images": [
        Output(SET_IMAGES + "/{stem}.jpg", _lazy("annotations:jpeg_copy")),
        Output(SET_IMAGES + "/{stem}.png", _lazy("annotations:png_copy")),
    ],
}
DEFAULT_OBJECT_FORMATS = ["labels", "overlay", "csv"]
NEED_IMAGES = {"coco", "yolo", "labelme"}
