"""The rule of an output folder.

Without `overwrite`, a run removes or replaces nothing but its own unedited result for the same source image, and only
once the replacement is whole. All of a folder's results come from one model and one set of options.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pml_torch.errors import InputError
from pml_torch.outputs.formats import Formats, Output
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import ADVICE, STATE, Content, Entry, Ledger, Receipt, Source
from pml_torch.runtime.digest import digest

REPLACED = f"{STATE}/replaced"


class OutputFolder:
    def __init__(
        self, ledger: Ledger, jobs: list[Job], formats: Formats, command: str, signature: str, overwrite: bool
    ) -> None:
        """`jobs` are those of all shards. `signature` identifies the model and every option that changes a result."""
        self.ledger, self.out, self.jobs, self.formats = ledger, ledger.out, jobs, formats
        self.command, self.signature, self.overwrite = command, signature, overwrite
        self.merged = [(format, output) for format, outputs in formats.items() for output in outputs if output.merge]
        self.set_aside = 0  # images whose file has changed, and whose earlier results went to `REPLACED`
        self._inputs = {_inode(path) for job in jobs for path in job.inputs} - {None}
        self._sources: dict[str, Source] = {}
        for job in jobs:
            with suppress(OSError):  # reading the image will name the cause
                self._sources[job.stem] = Source.of(job.path)

    def plan(self) -> set[str]:
        """The stems of the images that are not done. A run that would break the rule is refused here, at its start."""
        names = Counter(self._name(job, output).casefold() for job in self.jobs for _, output in self._outputs())
        names.update(output.name.casefold() for _, output in self.merged)
        for name in (name for name, uses in names.items() if uses > 1):
            raise InputError(f"two results would be named {name}: give each of their formats its own --out")
        todo = set()
        for job in self.jobs:
            try:
                missing = self._check(job)
            except InputError:
                with self.ledger.lock:  # another shard may have been between its receipt and its files
                    missing = self._check(job)
            if missing:
                todo.add(job.stem)
        with self.ledger.lock:
            for _, output in self.merged if todo else ():
                self._check_file(self.ledger.receipt(f"/{output.name}"), output.name)
        for _, cause in () if self.overwrite else self._strangers():
            raise InputError(f"{self.out} holds {cause}: choose another --out, or remove them with --overwrite")
        return todo

    def is_done(self, job: Job) -> bool:
        return not self._missing(job, self.ledger.receipt(job.stem))

    def paths(self, job: Job) -> list[Path]:
        """An image's own files in the formats that were asked for."""
        files = self.ledger.receipt(job.stem).files
        return [
            self.out / name for name in files if files[name].format in self.formats and not name.startswith(f"{STATE}/")
        ]

    def write(self, job: Job, result: Any) -> None:
        """Store the formats that this image lacks."""
        old = self.ledger.receipt(job.stem)
        missing = self._missing(job, old)
        files, contents = dict[str, Entry](), dict[str, Content]()
        for format, output in self._outputs():
            if format in missing and (content := output.encode(result)) is not None:
                files[self._name(job, output)], contents[self._name(job, output)] = Entry(format), content
        source = self._source_as_read(job)

        with self.ledger.lock:
            if not self._check(job):  # again: the folder's files may have changed since the run began
                return
            old = self.ledger.receipt(job.stem)
            if self._is_current(job, old):
                overlapped = {old.files[name].format for name in files.keys() & old.files.keys()}
                replaced = overlapped | set(missing)
                files |= {name: entry for name, entry in old.files.items() if entry.format not in replaced}
            elif old.source and not self.overwrite and old.source.hash != source.hash:
                # A retouched photo and another one under its name, as on a camera's card, look alike from here.
                present = (name for name in old.files if (self.out / name).is_file())
                aside = {f"{REPLACED}/{old.source.hash[:12]}/{n}": (self.out / n).read_bytes() for n in present}
                contents = {**aside, **contents}
                self.set_aside += 1
            new = Receipt(job.stem, self.command, self.signature, source, job.image_id, _details(job), files)
            self.ledger.commit(new, contents, [name for name in self._removable(old) if name not in files])

    def finish(self) -> dict[Path, int]:
        """Once every image is done or has failed: write the merged files, and say how many images each has."""
        with self.ledger.lock:
            if self.overwrite:
                for receipt, _ in list(self._strangers()):
                    self.ledger.remove(receipt, self._removable(receipt))
            return {self.out / output.name: self._merge(format, output) for format, output in self.merged}

    def _merge(self, format: str, output: Output) -> int:
        """From all the folder's images, not this run's alone: a subset or a second batch must lose no records."""
        order = {job.stem: index for index, job in enumerate(self.jobs)}
        receipts = [r for r in self.ledger.receipts() if r.source and r.signature == self.signature]
        receipts.sort(key=lambda receipt: order.get(receipt.key, -1))
        # By id: an image has had two stems if a namesake joined it, and the later one counts.
        parts = {
            str(receipt.image_id): (name, receipt.files[name].hashes)
            for receipt in receipts
            if (name := self._part(receipt.key, output)) in receipt.files and self._is_whole(receipt, name)
        }
        old = self.ledger.receipt(f"/{output.name}")
        images = sorted(receipt.key for receipt in receipts if str(receipt.image_id) in parts)
        details = {"images": images, "parts": digest(sorted(parts.values()))}
        if old.details == details and output.name in old.files and self._is_whole(old, output.name):
            return len(parts)
        self._check_file(old, output.name)
        lost = old.details and set(old.details["images"]) - set(images)
        if lost and not self.overwrite and (self.out / output.name).exists():
            raise InputError(
                f"{self.out / output.name} is left as it was, since a new one would lack {len(lost)} of its images, "
                f"such as {min(lost)}: do those too, or give --overwrite"
            )
        assert output.merge
        write = partial(output.merge, ((self.out / name).read_bytes() for name, _ in parts.values()))
        new = Receipt(old.key, self.command, self.signature, details=details, files={output.name: Entry(format)})
        self.ledger.commit(new, {output.name: write})
        return len(parts)

    def _check(self, job: Job) -> list[str]:
        """The formats that this image lacks, if the rule allows writing them."""
        old, source = self.ledger.receipt(job.stem), self._sources.get(job.stem)
        missing = self._missing(job, old)
        if not missing or source is None:
            return missing
        names = {self._name(job, output) for format, output in self._outputs() if format in missing}
        if old.source and not self.overwrite:
            present = {name: entry for name, entry in old.files.items() if os.path.lexists(self.out / name)}
            if present and old.command != self.command:
                raise InputError(f"{self.out} holds what `pml {old.command}` made of {job.name}: {ADVICE}")
            if present and not old.source.is_image_of(source):
                raise InputError(
                    f"{self.out} holds the results of {old.source.path} under the name that {job.path} needs: {ADVICE}"
                )
            unasked = {name: entry.format for name, entry in present.items() if entry.format not in self.formats}
            for name in names & unasked.keys():
                raise InputError(f"{self.out / name} is a result in the format {unasked[name]}: {ADVICE}")
            if unasked and not self._is_current(job, old):
                flags = " ".join(f"--format {format}" for format in sorted(set(unasked.values())))
                raise InputError(
                    f"{self.out} holds other formats of {job.name}, made with other options or before it changed: "
                    f"add {flags} to renew them too, choose another --out, or remove them with --overwrite"
                )
        for name in sorted(names):
            self._check_file(old, name)
        return missing

    def _check_file(self, receipt: Receipt, name: str) -> None:
        if _inode(self.out / name) in self._inputs:
            raise InputError(f"{self.out / name} is an input, and a result would overwrite it: choose another --out")
        self.ledger.check_replaceable(receipt, name, self.overwrite)

    def _strangers(self) -> Iterator[tuple[Receipt, str]]:
        """The receipts, other than this run's, that cannot share a folder with its results; and why."""
        own = {job.stem for job in self.jobs} | {f"/{output.name}" for _, output in self.merged}
        by_id = {str(job.image_id): job for job in self.jobs if self.merged and job.stem in self._sources}
        for receipt in self.ledger.receipts():
            if receipt.key in own or not any(os.path.lexists(self.out / name) for name in receipt.files):
                continue
            what = f"results of {receipt.source.path}" if receipt.source else receipt.key[1:]
            job = by_id.get(str(receipt.image_id))
            if receipt.signature not in ("", self.signature):
                if receipt.source or self.overwrite:  # a merged file is judged by its images
                    yield receipt, f"{what}, made with another model or other options"
            elif job and receipt.source and not receipt.source.is_image_of(self._sources[job.stem]):
                yield receipt, f"{what}, whose image id {job.image_id} is also that of {job.path}"

    def _missing(self, job: Job, receipt: Receipt) -> list[str]:
        def is_stored(names: list[str]) -> bool:
            return bool(names) and all(self._is_whole(receipt, name) for name in names)

        current = self._is_current(job, receipt)
        return [format for format in self.formats if not (current and is_stored(receipt.names(format)))]

    def _is_whole(self, receipt: Receipt, name: str) -> bool:
        """A file that the user has edited counts, and so is kept, unless the run is to overwrite."""
        path, entry = self.out / name, receipt.files[name]
        if not (entry.whole and path.is_file()):
            return False
        if name.startswith(f"{STATE}/"):
            return path.stat().st_size == entry.size
        return not self.overwrite or self.ledger.is_unedited(receipt, name)

    def _is_current(self, job: Job, receipt: Receipt) -> bool:
        source = self._sources.get(job.stem)
        if source is None or receipt.source is None or receipt.signature != self.signature:
            return False
        return receipt.details == _details(job) and receipt.source.has_content_of(source)

    def _source_as_read(self, job: Job) -> Source:
        with suppress(OSError):
            source = Source.of(job.path).hashed()
            if source == self._sources.get(job.stem):
                return source
        raise InputError(f"{job.path} changed during the run: run the command again")

    def _removable(self, receipt: Receipt) -> list[str]:
        return [name for name in receipt.files if _inode(self.out / name) not in self._inputs]

    def _outputs(self) -> Iterator[tuple[str, Output]]:
        return ((format, output) for format, outputs in self.formats.items() for output in outputs)

    def _name(self, job: Job, output: Output) -> str:
        return self._part(job.stem, output) if output.merge else output.path(job.stem)

    def _part(self, stem: str, output: Output) -> str:
        return self.ledger.hidden(stem, f"{Path(output.name).name}.part")


def _details(job: Job) -> list[Any]:
    """What an image's results depend on, besides its content and the signature."""
    details: list[Any] = [job.name, job.image_id, job.category_id]
    for source in map(Source.of, job.inputs[1:]):
        details += [source.path, source.size, source.modified]
    if job.boxes or job.location:
        details += [digest(job.boxes), job.location]
    return details


def _inode(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file: through links, and in any case on a disk that ignores it."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
