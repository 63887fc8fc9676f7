"""From the command line's inputs to images with names that do not collide."""

import argparse
import hashlib
import os
from collections import Counter
from pathlib import Path, PurePosixPath, PureWindowsPath

from pml_torch.cli.options import data_set
from pml_torch.data.sample import Sample
from pml_torch.errors import InputError
from pml_torch.io.images import image_files
from pml_torch.outputs.formats import Formats
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import without_results
from pml_torch.runtime.files import SAMPLES

LISTS = (".txt", ".lst")
PICTURES = (".jpg", ".png", ".tif")


def from_arguments(arguments: argparse.Namespace, formats: Formats) -> list[Job]:
    """The images of `arguments.inputs`, or of a data set, or else a sample photo."""
    samples = data_set(arguments, labelled=False)
    if samples is not None:
        if arguments.inputs:
            raise InputError("give either images or a data set, not both")
        return from_set(samples)
    pictures = any(output.name.endswith(PICTURES) for outputs in formats.values() for output in outputs)
    if pictures and arguments.out.resolve() in [path.resolve() for path in arguments.inputs]:
        raise InputError(
            f"{arguments.out} is an input folder, and pictures would land among its images: choose another --out"
        )
    return from_paths(arguments.inputs or [SAMPLES / "astronaut.jpg"], arguments.out)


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
            images, base = _found(path, _absolute(out)), path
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


def _found(folder: Path, out: Path) -> list[Path]:
    """A folder's images, less the pictures that this run or an earlier one puts among them."""
    inside = out != folder and out.is_relative_to(folder)
    images = [image for image in image_files(folder) if not (inside and image.is_relative_to(out))]
    photos = without_results(images)
    if images and not photos:
        raise InputError(f"{folder} holds no images other than earlier results")
    return photos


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
