"""An output folder that a killed run can resume in, and that never holds results of two different runs.

Each image has a receipt in a hidden folder. It is written before the image's files, so that they are known to be
ours, and again once they are whole.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from pml_torch.cli.inputs import Job
from pml_torch.errors import InputError
from pml_torch.io import ucm
from pml_torch.io.images import read_image
from pml_torch.outputs import exports, viewer
from pml_torch.outputs.picture import overlay
from pml_torch.proposer import Proposer
from pml_torch.runtime.files import atomic_write
from pml_torch.runtime.host import to_numpy
from pml_torch.structures.proposals import Proposals

STATE = ".pml"
EXTENSIONS = {
    "overlay": ".jpg",
    "npz": ".npz",
    "mcg": ".mat",
    "labels": ".png",
    "html": ".html",
    "ucm": ".mat",
    "ucm picture": ".ucm.png",
}
MERGED = {"coco": "proposals.json", "detectron2": "proposals.pkl"}
PICTURED_MASKS, PICTURED_OVERLAP = 10, 0.3


class Results:
    def __init__(self, out: Path, formats: list[str], signature: str) -> None:
        """`signature` identifies the model and every option that changes the masks."""
        self.out, self.formats, self.signature = out, formats + ["ucm picture"] * ("ucm" in formats), signature

    def files(self, job: Job) -> dict[str, Path]:
        """By format: a result, or this image's part of a merged one."""
        return {
            kind: self._state(job, kind) if kind in MERGED else self.out / (job.stem + EXTENSIONS[kind])
            for kind in self.formats
        }

    def claim(self, jobs: list[Job], mine: list[Job], overwrite: bool) -> None:
        """Refuse to overwrite what is not ours, and clear out what other options wrote."""
        inputs = {path.resolve() for job in jobs for path in (job.path, job.superpixels) if path}
        if "ucm" in self.formats and "labels" in self.formats:
            for stem in {job.stem for job in jobs} & {f"{job.stem}.ucm" for job in jobs}:
                raise InputError(f"two results would be named {stem}.png: give ucm and labels each its own --out")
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

    def write(self, job: Job, proposals: Proposals | None, model: Proposer) -> None:
        if self._receipt(self._state(job)).get("source") != _source(job):
            self._remove(self._state(job), {job.path.resolve()})
        files = self.files(job)
        names = sorted({*self._receipt(self._state(job)).get("files", []), *map(self._relative, files.values())})
        self._record(job, "open", names)
        if "ucm" in files:
            hierarchy = model.hierarchy(job.image())
            with atomic_write(files.pop("ucm")) as file:
                ucm.write(to_numpy(hierarchy.ucm2), file)
            with atomic_write(files.pop("ucm picture")) as file:
                ucm.picture(to_numpy(hierarchy.ucm)).save(file, "png")
        for kind, path in files.items():
            assert proposals is not None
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
                    overlay(read_image(job.image()).pixels, shown.rles()).save(file, "jpeg", quality=90)
                elif kind == "html":
                    pixels = read_image(job.image()).pixels
                    with model.inference():
                        file.write(
                            viewer.page(job.name, pixels, proposals, model.observe(pixels)[0], model.energy).encode()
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
    source: list[Any] = [job.name, job.image_id]
    for path in filter(None, (job.path, job.superpixels)):
        status = path.stat() if path.exists() else None
        source += [str(path.resolve()), status and status.st_size, status and status.st_mtime_ns]
    return source
