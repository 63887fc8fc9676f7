"""Finding image files, and opening each with the decoder that its content needs."""

import io
import logging
import os
import struct
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from PIL import Image as Pillow
from tifffile import TiffFileError

from pml_torch.errors import InputError
from pml_torch.io import tiff
from pml_torch.io.photos import PillowStack
from pml_torch.io.stack import Stack

EVERYDAY = ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .bmp .gif .avif .heic .heif .hif .jp2 .j2k .tga .psd"
SCIENTIFIC = ".ppm .pgm .pbm .pnm .tif .tiff .btf .tf8 .lsm .stk .svs .ndpi .qptiff"
READABLE = set(f"{EVERYDAY} {SCIENTIFIC}".split())
# Listed like any image, so that each is named by an error. Many are TIFFs inside, whose first page is a mere preview.
UNREADABLE = {
    extension: kind
    for kind, extensions in {
        "camera RAW": ".raw .dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .orf .rw2 .raf .pef .srw .3fr .iiq .x3f",
        "a microscope maker's format": ".czi .zvi .nd2 .lif .oib .oif .oir .vsi .ims .dv .dm3 .dm4 .mrc .mrxs",
        "a medical format": ".dcm .dicom .nii .nrrd .mha",
        "a format": ".jxl .jxr .exr .fits .xcf .svg .ecw .sid",
    }.items()
    for extension in extensions.split()
}
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
# What decoders raise for a damaged file. imagecodecs' errors are RuntimeErrors.
DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    ArithmeticError,
    struct.error,
    TiffFileError,
)


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, less hidden files and folders. A folder that several links lead to is listed once."""
    found, waiting, seen = [], deque([folder] * folder.is_dir()), set(folder.resolve().parents)
    while waiting:
        current = waiting.popleft()
        if (real := current.resolve()) in seen:
            continue
        seen.add(real)
        try:
            paths = sorted(path for path in current.iterdir() if not path.name.startswith("."))
        except PermissionError as error:
            logging.getLogger(__name__).warning("%s: %s", current, error.strerror)
            continue
        for path in paths:
            if os.path.isdir(path):  # links wait until last, so that a folder keeps its own name
                (waiting.append if path.is_symlink() else waiting.appendleft)(path)
            elif path.suffix.lower() in READABLE or path.suffix.lower() in UNREADABLE:
                found.append(path)
            elif not os.path.exists(path):  # it may stand for a folder on a drive that is away
                logging.getLogger(__name__).warning("%s: the link leads nowhere", path)
    return sorted(found)


@contextmanager
def open_stack(source: str | os.PathLike | BinaryIO) -> Iterator[Stack]:
    """An undecoded image within the pixel limit. A failure inside the block names the file."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "the file"))
    try:
        with ExitStack() as opened:
            if isinstance(source, io.TextIOBase):
                raise InputError('it is open as text: open it with "rb"')
            file = opened.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
            if kind := UNREADABLE.get(Path(name).suffix.lower()):
                raise InputError(f"{Path(name).suffix} is {kind} that cannot be read: export it as TIFF or PNG")
            yield _decoder(file if getattr(file, "seekable", bool)() else io.BytesIO(file.read()), opened)
    except Pillow.UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image file") from error
    except (InputError, Pillow.DecompressionBombError) as error:
        raise InputError(f"{name}: {error}") from error
    except DAMAGE as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or f'cannot be decoded: {error}'}") from error


def _decoder(file: BinaryIO, opened: ExitStack) -> Stack:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if start.startswith(tiff.SIGNATURES):
        pages = opened.enter_context(tiff.open_alone(file))
        if tiff.holds_plain_values(pages):
            return tiff.TiffStack(pages)
    elif start[4:].startswith(HEIC_BRANDS) and b"avif" not in start:
        if not find_spec("pillow_heif"):
            raise InputError("reading HEIC needs the `heic` extra: pip install pillow-heif")
        from pillow_heif import HeifImageFile

        return PillowStack(HeifImageFile(file), file)
    with warnings.catch_warnings(action="ignore", category=Pillow.DecompressionBombWarning):
        return PillowStack(opened.enter_context(Pillow.open(file)), file)
