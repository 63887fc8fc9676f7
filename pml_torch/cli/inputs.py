"""From the command line's inputs to images with names that do not collide."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from PIL import Image

from pml_torch.data.sample import Sample
from pml_torch.errors import InputError
from pml_torch.io.images import as_image, image_files, read_image

LISTS = (".txt", ".lst")


@dataclass
class Job:
    path: Path
    name: str  # the `file_name` of its records
    image_id: int | str
    stem: str  # its outputs' path under the output folder, less their extension
    sample: Sample | None = None
    superpixels: Path | None = None

    def image(self) -> Image.Image:
        return as_image(read_image(self.path, self.sample.truth().size if self.sample else None).pixels)


def attach_superpixels(jobs: list[Job], source: Path) -> None:
    """From a folder laid out like the outputs, or from one file for one image."""
    if not source.is_dir() and len(jobs) > 1:
        raise InputError(f"--superpixels must be a folder when there are several images, and {source} is not")
    for job in jobs:
        options = [source / (job.stem + extension) for extension in (".mat", ".png")] if source.is_dir() else [source]
        job.superpixels = next((path for path in options if path.is_file()), None)
        if job.superpixels is None:
            raise InputError(f"{job.name} has no superpixels: there is no {' or '.join(map(str, options))}")


def from_set(samples: list[Sample]) -> list[Job]:
    stems = output_stems([sample.name for sample in samples])
    return [
        Job(s.path, s.name, _loose_id(s.name) if s.image_id is None else s.image_id, stem, s)
        for s, stem in zip(samples, stems)
    ]


def from_paths(inputs: list[Path], out: Path) -> list[Job]:
    bases: dict[Path, Path] = {}  # each image, and the folder that its name is relative to
    for given in inputs:
        path = _absolute(given)
        if path.is_dir():
            results = _absolute(out)
            inside = results != path and results.is_relative_to(path)
            images, base = (
                [image for image in image_files(path) if not (inside and image.is_relative_to(results))],
                path,
            )
        elif path.suffix.lower() in LISTS:
            images = _listed(path)
            base = _common_folder(images) if images else path
        else:
            images, base = [path], path.parent
        if not images:
            raise InputError(f"{given} holds no images")
        for image in images:
            bases.setdefault(image, base)
    names = [path.relative_to(base).as_posix() for path, base in bases.items()]
    if len(set(names)) < len(names):
        base = _common_folder(list(bases))
        names = [path.relative_to(base).as_posix() for path in bases]
    return [Job(path, name, _loose_id(name), stem) for path, name, stem in zip(bases, names, output_stems(names))]


def output_stems(names: list[str]) -> list[str]:
    """Names less their extension, except where two would then collide, even on a disk that ignores case."""
    # A name from an annotation file must not lead out of the output folder.
    safe = [
        PurePosixPath(*(part for part in PureWindowsPath(name).parts if part != ".." and "\\" not in part))
        for name in names
    ]
    stems = [str(name.with_suffix("")) for name in safe]
    for _ in range(2):  # `a.jpg`, kept whole beside `a.png`, may in turn collide with `a.jpg.png`
        uses = Counter(stem.casefold() for stem in stems)
        stems = [str(name) if uses[stem.casefold()] > 1 else stem for name, stem in zip(safe, stems)]
    if len(set(stems)) < len(stems):
        raise InputError(f"two images are named {Counter(stems).most_common(1)[0][0]}")
    return stems


def _listed(list_file: Path) -> list[Path]:
    """One path a line, relative to the list's folder or else to the working directory."""
    try:
        lines = [line.strip().strip('"') for line in list_file.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise InputError(f"{list_file} is not UTF-8 text: save it as UTF-8") from error
    if any("\0" in line for line in lines):
        raise InputError(f"{list_file} is not UTF-8 text: save it as UTF-8")
    paths = [Path(line.replace("\\", "/")).expanduser() for line in lines if line and not line.startswith("#")]
    return [
        _absolute(path if path.exists() and not (list_file.parent / path).exists() else list_file.parent / path)
        for path in paths
    ]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # not `resolve`: a link keeps its own name


def _common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _loose_id(name: str) -> int:
    """48 bits, which JavaScript's numbers hold exactly."""
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6])
