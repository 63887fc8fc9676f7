"""The folder of a run: which one it is, and that one run at a time has it."""

import itertools
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from pml_torch.errors import InputError
from pml_torch.learning.composition import SETTINGS_FILE, saved
from pml_torch.learning.settings import Settings
from pml_torch.runtime.files import atomic_write

RUNS = Path("runs")
MODEL_FILE, IMAGES_FILE, CHECKPOINTS, JOB_FILE = "model.pt", "images.txt", "checkpoints", "job.txt"


def of_earlier_attempt(settings: Settings) -> Path | None:
    """In a job that SLURM or torchrun has started again, the run that it began with these settings."""
    if all(os.environ.get(name, "0") == "0" for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")):
        return None
    own = [path.parent.absolute() for path in RUNS.glob(f"*/{JOB_FILE}") if path.read_text() == _job()]
    runs = (folder for folder in ([settings.out] if settings.out else own) if (folder / SETTINGS_FILE).is_file())
    free = {"out", "trainer", "cache"}
    return next(
        (run for run in runs if saved(run, []).model_dump(exclude=free) == settings.model_dump(exclude=free)), None
    )


def require_free(out: Path | None) -> None:
    if out and out.exists() and not out.is_dir():
        raise InputError(f"out={out} is a file, and a run needs a folder")
    if out and any((out / name).exists() for name in (SETTINGS_FILE, MODEL_FILE, CHECKPOINTS, IMAGES_FILE)):
        raise InputError(f"{out} already holds a run: continue it with resume={out}, or choose another out=")


def lock(out: Path, held: ExitStack) -> None:
    """Keep other runs out until `held` closes or this process dies."""
    try:
        held.enter_context(FileLock(out / ".lock", blocking=False))
    except Timeout as error:
        raise InputError(f"another run is training in {out}: wait for it, or choose another out=") from error


def create(settings: Settings, held: ExitStack) -> Path:
    """Take the folder of a new run, and save the settings there."""
    out = settings.out or _numbered()
    out.mkdir(parents=True, exist_ok=True)
    lock(out, held)
    require_free(out)  # another run may have come and gone while this one read its data
    if _job() and not settings.out:
        (out / JOB_FILE).write_text(_job())
    with atomic_write(out / SETTINGS_FILE) as file:
        file.write(yaml.safe_dump(settings.plain() | {"out": str(out)}, sort_keys=False).encode())
    return out


def _numbered() -> Path:
    RUNS.mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            (folder := RUNS / str(next(numbers))).mkdir()
            return folder.absolute()


def _job() -> str:
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("TORCHELASTIC_RUN_ID", "")
