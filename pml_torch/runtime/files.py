"""Where shipped files are, and how files are written."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PACKAGE = Path(__file__).parents[1]
SAMPLES = PACKAGE / "samples"


def shipped(folder: str) -> Path:
    """`configs` or `models`: inside the package once installed, beside it in a checkout."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parent / folder


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all. A link there is replaced, and its target left alone."""
    with Staging() as staging:
        with staging.open(path) as file:
            yield file
        staging.publish([(Path(file.name), path)])


class Staging(ExitStack):
    """Hidden files beside their destinations. Those that are not published are removed."""

    @contextmanager
    def open(self, destination: Path) -> Iterator[BinaryIO]:
        partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
        self.callback(_discard, partial)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with _blaming(destination, partial), partial.open("wb") as file:
            yield file

    def publish(self, moves: Iterable[tuple[Path, Path]]) -> None:
        """Rename each staged file to its destination, in order. This needs no room on the disk."""
        for partial, destination in moves:
            with _blaming(destination, partial):
                partial.replace(destination)


def _discard(partial: Path) -> None:
    with suppress(OSError):
        partial.unlink()


@contextmanager
def _blaming(destination: Path, partial: Path) -> Iterator[None]:
    """Errors name the file that the user knows."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, os.fspath(partial)):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(destination)) from error
