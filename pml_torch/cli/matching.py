"""Which image of a set each stored result belongs to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pml_torch.errors import InputError
from pml_torch.outputs.job import Job
from pml_torch.outputs.receipts import Ledger, Source

SPLIT_FOLDER = re.compile(r"(train|val|test)(ing|id|idation)?\d*", re.IGNORECASE)


class Claim(NamedTuple):
    """What a result calls its image."""

    kind: str  # "name", "stem" (a name less its extension) or "id"
    text: str


@dataclass
class Matches:
    claims: dict[str, Claim]  # by the image's stem
    unmatched: list[Claim]
    ambiguous: list[Claim]


def match(claims: Iterable[Claim], jobs: list[Job]) -> Matches:
    """A name must be the image's name, or the end of its path; failing that, the same less the extension.

    So `001.jpg` matches `val/001.jpg`, and `train/001.jpg` does not. A claim that fits two images equally well is
    ambiguous, and so are two claims that fit one.
    """
    index = defaultdict(set)
    for job in jobs:
        keys = [("id", str(job.image_id)), ("name", _plain(job.name)), ("stem", _plain(job.stem))]
        for parts in (PurePosixPath(_plain(name)).parts for name in (str(job.path.absolute()), job.name)):
            for end in (PurePosixPath(*parts[start:]) for start in range(len(parts))):
                keys += [("end", str(end)), ("bare end", _bare(str(end)))]
        for key in keys:
            index[key].add(job.stem)

    matches, rivals = Matches({}, [], []), defaultdict(list)
    for claim in claims:
        text = claim.text if claim.kind == "id" else _plain(claim.text)
        keys = [(claim.kind, text)]
        keys += [("end", text), ("bare end", text)] if claim.kind != "id" else []
        keys += [("bare end", _bare(text))] if claim.kind == "name" else []
        looseness, stems = next(((rank, index[key]) for rank, key in enumerate(keys) if key in index), (0, set()))
        if len(stems) == 1:
            rivals[min(stems)].append((looseness, claim))
        else:
            (matches.ambiguous if stems else matches.unmatched).append(claim)
    for stem, ranked in rivals.items():
        closest = min(ranked)[0]
        best = [claim for looseness, claim in ranked if looseness == closest]
        matches.unmatched += [claim for looseness, claim in ranked if looseness > closest]
        if len(best) == 1:
            matches.claims[stem] = best[0]
        else:
            matches.ambiguous += best
    return matches


def account(matches: Matches, counts: dict[Claim, int], unit: str, source: Path, what: str = "results") -> None:
    """Say how many results are left out, and refuse a `source` in which none counts."""
    notes = [
        f"{sum(counts[claim] for claim in claims)} {unit}(s) {cause}, such as {claims[0].text}"
        for claims, cause in (
            (matches.unmatched, "match no image of this set"),
            (matches.ambiguous, "are ambiguous, since a name fits two images or two names fit one"),
        )
        if claims
    ]
    if not matches.claims:
        raise InputError("; ".join([f"{source} holds no {what} for the images of this set", *notes]))
    for note in notes:
        print(f"Left out: {note}")


def check_splits(matches: Matches, jobs: list[Job], results: Path) -> None:
    """A bare `001.jpg` fits every split, but the receipts of an output folder say which file it was."""
    ledger = Ledger(results if results.is_dir() else results.parent)
    for job in jobs:
        if (claim := matches.claims.get(job.stem)) is None or claim.kind == "id" or not job.path.is_file():
            continue
        if source := ledger.receipt(claim.text if claim.kind == "stem" else _bare(claim.text)).source:
            splits = {_split(Path(source.path)), _split(job.path.resolve())} - {None}
            if len(splits) > 1 and not source.is_image_of(Source.of(job.path)):
                raise InputError(f"{results} holds the results of {source.path}, not of {job.path}: is --split right?")


def _split(image: Path) -> str | None:
    return next((found[1].lower() for found in map(SPLIT_FOLDER.fullmatch, image.parent.parts[::-1]) if found), None)


def match_files(
    source: Path, extensions: tuple[str, ...], jobs: list[Job], less: Container[str] = ()
) -> dict[str, Path]:
    """By the image's stem: its result file, from a folder of them, `less` some names, or a single one."""
    source.stat()  # so that a mistyped path is called that
    stems, files = {job.stem for job in jobs}, dict[Claim, Path]()
    if not source.is_dir():
        files[Claim("stem", source.stem if source.suffix in extensions else source.name)] = source
    for extension in extensions if source.is_dir() else ():
        names = {path.relative_to(source).as_posix() for path in source.rglob(f"*{extension}")}
        names |= {stem + extension for stem in stems if (source / (stem + extension)).exists()}  # also behind links
        for name in sorted(names):
            stem, path = name.removesuffix(extension), source / name
            is_hidden = stem not in stems and "/." in f"/{name}"
            if not (name in less or is_hidden) and (other := files.setdefault(Claim("stem", stem), path)) != path:
                raise InputError(f"{other} and {path} are results for one image: remove one of them")
    matches = match(files, jobs)
    account(matches, dict.fromkeys(files, 1), "file", source)
    check_splits(matches, jobs, source)
    return {stem: files[claim] for stem, claim in matches.claims.items()}


def _plain(name: str) -> str:
    """The same whether Windows wrote the slashes or macOS the accents."""
    return str(PurePosixPath(unicodedata.normalize("NFC", name).strip().replace("\\", "/")))


def _bare(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)
