"""COCO 2014 and 2017, and any instance annotations in COCO's JSON."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from pycocotools import mask as coco_mask

from pml_torch.data.sample import Rle, Sample, Truth
from pml_torch.errors import InputError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def find_annotations(root: Path, split: str, year: int | None = None) -> Path | None:
    """A split's JSON under the names that COCO, CVAT, Roboflow and Label Studio give it."""
    years = [year] if year else [2017, 2014, ""]
    names = [f"annotations/instances_{split}{year}.json" for year in years]
    if split == "train":
        names += ["train/_annotations.coco.json", "annotations/instances_default.json", "result.json"]
    elif split == "val":
        names += ["valid/_annotations.coco.json", "annotations/instances_validation.json"]
    present = {
        path.relative_to(root).as_posix().lower(): path for glob in ("*", "*/*.json") for path in root.glob(glob)
    }
    return next((present[name] for name in names if name in present), None)


def samples(
    root: Path, split: str, year: int | None = None, images: Path | None = None, labelled: bool = True
) -> list[Sample]:
    """`root` is the set's folder, or a JSON file, which then is the split."""
    path = root if root.is_file() else find_annotations(root, split, year)
    if path is None:
        raise InputError(f"{root} has no COCO annotations for {split}, such as annotations/instances_{split}2017.json")
    content = read_json(path)
    try:
        # Hand-edited files and some exporters write numbers as text.
        categories = {str(category["id"]): category["name"] for category in content.get("categories", [])}
        annotations = defaultdict(list)
        for annotation in content["annotations"]:
            name, is_crowd = categories.get(str(annotation.get("category_id")), ""), int(annotation.get("iscrowd") or 0)
            annotations[str(annotation["image_id"])].append((annotation.get("segmentation"), is_crowd, name))
        strays = annotations.keys() - {str(image["id"]) for image in content["images"]}
        if strays:
            raise ValueError(f"image with the id {min(strays)}, to which annotations refer")
        folders = [images] if images else _image_folders(path)
        return [
            Sample(
                _locate(image["file_name"], folders),
                image["file_name"],
                partial(
                    _truth,
                    path,
                    image["id"],
                    (int(image["height"]), int(image["width"])),
                    annotations[str(image["id"])],
                ),
                image["id"],
                size=(int(image["height"]), int(image["width"])),
            )
            for image in content["images"]
        ]
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a COCO instances file: missing or malformed {error}") from error


def _image_folders(annotations: Path) -> list[Path]:
    here, subset = annotations.parent, annotations.stem.removeprefix("instances_")
    folders = [here.parent / subset, here.parent / "images" / subset, here, here / "images", here.parent / "images"]
    return [folder for folder in folders if folder.is_dir()]


def _locate(file_name: str, folders: list[Path]) -> Path:
    written = PureWindowsPath(file_name)  # takes either slash
    # Exports often keep the path that the image had on the labelling server.
    candidates = [folder / name for name in (written.as_posix(), written.name) for folder in folders]
    found = next((path for path in candidates if path.is_file()), None)
    in_any_case = (
        path
        for wanted in candidates
        if wanted.parent.is_dir()
        for path in wanted.parent.iterdir()
        if path.name.lower() == wanted.name.lower()
    )
    return found or next(in_any_case, candidates[0])


def to_rle(shape: Any, size: tuple[int, int]) -> Rle | None:
    """Polygons or either kind of RLE as compressed RLE; None where there is no mask."""
    if not shape:
        return None
    if isinstance(shape, list):
        polygons = [polygon for polygon in shape if len(polygon) >= 6]  # pycocotools reads four numbers as a box
        return coco_mask.merge(coco_mask.frPyObjects(polygons, *size)) if polygons else None
    if tuple(shape["size"]) != size:
        raise ValueError(f"a mask has the size {list(shape['size'])} and its image {list(size)}")
    if not isinstance(shape["counts"], list):
        return shape
    if sum(shape["counts"]) != size[0] * size[1]:
        raise ValueError("a mask's run lengths do not add up to its size")
    return coco_mask.frPyObjects(shape, *size)


def _truth(path: Path, image_id: int, size: tuple[int, int], annotations: list[tuple[Any, Any, str]]) -> Truth:
    truth, crowds = Truth(size), []
    for shape, is_crowd, category in annotations:
        try:
            mask = to_rle(shape, size)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: bad segmentation for image {image_id}: {error}") from error
        if mask is None:
            truth.maskless += 1
        elif is_crowd:
            crowds.append(mask)
        else:
            truth.objects.append(mask)
            truth.categories.append(category)
            truth.kinds.append("object")
            truth.confidences.append(1.0)
            truth.named.append(True)
    truth.crowd = coco_mask.merge(crowds) if crowds else None
    return truth
