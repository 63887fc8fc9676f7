"""An output folder that a killed run can resume in, and that never holds results of two different runs.

Each image has a receipt in a hidden folder. It is written before the image's files, so that they are known to be
ours, and again once they are whole.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from torch import Tensor

from pml_torch.cli.inputs import Job
from pml_torch.errors import InputError
from pml_torch.files import atomic_write
from pml_torch.formats import exports, viewer
from pml_torch.formats.picture import overlay
from pml_torch.proposals import Proposals
from pml_torch.proposer import Proposer

STATE = ".pml"
EXTENSIONS = {"overlay": ".jpg", "npz": ".npz", "mcg": ".mat", "labels": ".png", "html": ".html"}
MERGED = {"coco": "proposals.json", "detectron2": "proposals.pkl"}
PICTURED_MASKS, PICTURED_OVERLAP = 10, 0.3


class Results:
    def __init__(self, out: Path, formats: list[str], signature: str) -> None:
        """`signature` identifies the model and every option that changes the masks."""
        self.out, self.formats, self.signature = out, formats, signature

    def files(self, job: Job) -> dict[str, Path]:
        """By format: a result, or this image's part of a merged one."""
        return {
            kind: self._state(job, kind) if kind in MERGED else self.out / (job.stem + EXTENSIONS[kind])
            for kind in self.formats
        }

    def claim(self, jobs: list[Job], mine: list[Job], overwrite: bool) -> None:
        """Refuse to overwrite what is not ours, and clear out what other options wrote."""
        inputs = {job.path.resolve() for job in jobs}
        for job in jobs:
            files = [path for path in self.files(job).values() if path.exists()]
            known = self._receipt(self._state(job)).get("files", [])  # read second: another process may be writing
            for path in files:
                if path.resolve() in inputs:
                    raise InputError(f"{path} is an input, and a result would overwrite it: choose another --out")
                if self._relative(path) not in known and not overwrite:
                    raise InputError(
                        f"{path} exists and is not an earlier result: choose another --out, or --overwrite"
                    )
        if not (self.out / STATE).is_dir() and not overwrite:
            for path in (self.out / MERGED[kind] for kind in self.formats if kind in MERGED):
                if path.exists():
                    raise InputError(
                        f"{path} exists and is not an earlier result: choose another --out, or --overwrite"
                    )

        stale = {
            path
            for path in (self.out / STATE).glob("*.receipt")
            if self._receipt(path).get("signature") not in (None, self.signature)
        }
        others = stale - {self._state(job) for job in jobs}
        if others and not overwrite:
            raise InputError(
                f"{self.out} holds {len(others)} other image(s) done with another model or other options: "
                "choose another --out, or remove them with --overwrite"
            )
        for name in MERGED.values() if stale else ():
            (self.out / name).unlink(missing_ok=True)
        for path in others | (stale & {self._state(job) for job in mine}):
            self._remove(path, inputs)
        (self.out / STATE).mkdir(parents=True, exist_ok=True)

    def status(self, job: Job) -> str:
        """`done`, `failed` or `open`."""
        receipt = self._receipt(self._state(job))
        if (receipt.get("signature"), receipt.get("source")) != (self.signature, _source(job)):
            return "open"
        whole = all(self._relative(path) in receipt["files"] and path.exists() for path in self.files(job).values())
        return "open" if receipt["status"] == "done" and not whole else receipt["status"]

    def fail(self, job: Job) -> None:
        self._remove(self._state(job), {job.path.resolve()})
        self._record(job, "failed", [])

    def write(self, job: Job, pixels: Tensor, proposals: Proposals, model: Proposer) -> None:
        if self._receipt(self._state(job)).get("source") != _source(job):
            self._remove(self._state(job), {job.path.resolve()})
        files = self.files(job)
        names = sorted({*self._receipt(self._state(job)).get("files", []), *map(self._relative, files.values())})
        self._record(job, "open", names)
        for kind, path in files.items():
            if kind in ("npz", "detectron2"):
                proposals.save(path)
                continue
            with atomic_write(path) as file:
                if kind == "coco":
                    file.write(
                        json.dumps(proposals.to_coco(job.image_id, job.name), separators=(",", ":"))[1:-1].encode()
                    )
                elif kind == "overlay":
                    shown = proposals[: 5 * PICTURED_MASKS].filter(max_overlap=PICTURED_OVERLAP)[:PICTURED_MASKS]
                    overlay(pixels, shown.rles()).save(file, "jpeg", quality=90)
                elif kind == "html":
                    with model.inference():
                        file.write(
                            viewer.page(job.name, pixels, proposals, model.observe(pixels), model.energy).encode()
                        )
                else:
                    (exports.write_mcg if kind == "mcg" else exports.write_label_png)(proposals, file)
        self._record(job, "done", names)

    def merge(self, jobs: list[Job]) -> list[Path] | None:
        """Write the formats that span all images; or return None if another process has images left, and so will."""
        statuses = [self.status(job) for job in jobs]
        if "open" in statuses:
            return None
        done = [job for job, status in zip(jobs, statuses) if status == "done"]
        merged = {kind: self.out / name for kind, name in MERGED.items() if kind in self.formats and done}
        for kind, path in merged.items():
            with atomic_write(path) as file:
                if kind == "detectron2":
                    exports.write_detectron2(
                        ((job.image_id, Proposals.load(self._state(job, kind))) for job in done), file
                    )
                    continue
                file.write(b"[")
                for index, part in enumerate(filter(None, (self._state(job, kind).read_bytes() for job in done))):
                    file.write(b",\n" * bool(index) + part)
                file.write(b"]\n")
        return list(merged.values())

    def _state(self, job: Job, kind: str = "receipt") -> Path:
        return self.out / STATE / f"{hashlib.sha256(os.fsencode(job.stem)).hexdigest()[:32]}.{kind}"

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.out).as_posix()

    def _receipt(self, path: Path) -> dict[str, Any]:
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return {}

    def _record(self, job: Job, status: str, files: list[str]) -> None:
        with atomic_write(self._state(job)) as file:
            receipt = {"signature": self.signature, "source": _source(job), "status": status, "files": files}
            file.write(json.dumps(receipt).encode())

    def _remove(self, receipt: Path, spared: set[Path]) -> None:
        for name in self._receipt(receipt).get("files", []):
            path = (self.out / name).resolve()
            if path not in spared and path.is_relative_to(self.out.resolve()):
                path.unlink(missing_ok=True)
        receipt.unlink(missing_ok=True)


def _source(job: Job) -> list[Any]:
    """Changes whenever the image, or what its records call it, does."""
    status = job.path.stat() if job.path.exists() else None
    return [str(job.path.resolve()), job.name, job.image_id, status and status.st_size, status and status.st_mtime_ns]
