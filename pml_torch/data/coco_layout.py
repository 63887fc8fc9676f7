"""Where COCO, CVAT, Roboflow and Label Studio put their annotations and images."""

import os
import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

VALIDATION = ("val", "valid", "validation")
UNSPLIT = (
    "annotations/instances_default.json",
    "annotations/instances.json",
    "result.json",
    "result_coco.json",
    "_annotations.coco.json",
    "annotations.json",
)


def find_annotations(root: Path, split: str, year: int | None = None) -> Path | None:
    """A split's JSON. An export that has no splits is `train`."""
    splits = [split, *VALIDATION] if split.lower() in VALIDATION else [split]
    years = [year] if year else [2017, 2014, 2015]
    names = [f"annotations/instances_{name}{year}.json" for name in splits for year in years]
    if not year:
        names += [f"annotations/instances_{name}.json" for name in splits]
    names += [f"{name}/_annotations.coco.json" for name in splits]
    names += [f"annotations/image_info_{split}{year}.json" for year in [*years, ""]]
    return _first_present(root, names) or (find_unsplit(root) if split == "train" else None)


def find_unsplit(root: Path) -> Path | None:
    return _first_present(root, list(UNSPLIT))


def _first_present(root: Path, names: list[str]) -> Path | None:
    present = {
        path.relative_to(root).as_posix().lower(): path for glob in ("*", "*/*.json") for path in root.glob(glob)
    }
    return next((present[name.lower()] for name in names if name.lower() in present), None)


class ImageFinder:
    """From the `file_name`s of one annotation file to files."""

    def __init__(self, annotations: Path, images: Path | None = None) -> None:
        here = annotations.parent
        above = here.parent if here.name not in ("", "..") else here / ".."
        subset = re.sub(r"^(instances|image_info)_|-dev", "", annotations.stem)
        usual = [above / subset, above / "images" / subset, here, here / "images", above / "images"]
        self.folders = [images] if images else [folder for folder in usual if folder.is_dir()]
        self.listings: dict[Path, dict[str, str]] = {}

    def find(self, file_name: str) -> Path:
        """The file, or where it was expected."""
        written = PureWindowsPath(file_name)  # takes either slash
        # Exports often keep the path or the URL that the image had on the labelling server: try ever less of it.
        names = [written.as_posix(), *("/".join(written.parts[start:]) for start in range(1, len(written.parts)))]
        candidates = [
            folder / spelling
            for name in names
            for spelling in dict.fromkeys([name, unquote(name)])
            for folder in self.folders
        ]
        found = next(filter(os.path.isfile, candidates), None)
        return found or next(filter(None, map(self._in_any_case, candidates)), candidates[0])

    def _in_any_case(self, path: Path) -> Path | None:
        if path.parent not in self.listings:
            names = os.listdir(path.parent) if os.path.isdir(path.parent) else []
            self.listings[path.parent] = {name.lower(): name for name in names}
        name = self.listings[path.parent].get(path.name.lower())
        return path.parent / name if name else None
