"""Several processes in one output folder."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from pml_torch.errors import InputError
from pml_torch.outputs.receipts import Ledger
from pml_torch.runtime.files import atomic_write


@contextmanager
def occupy(ledger: Ledger, options: str, alone: bool) -> Iterator[None]:
    """Keep out runs whose `options`, a digest, differ. The locks end with their processes, however those end.

    A run that is `alone`, and not a shard, takes back the folders that it made if it wrote nothing in them.
    """
    made = list(takewhile(lambda folder: not folder.exists(), [ledger.state, *ledger.state.parents]))
    ledger.state.mkdir(parents=True, exist_ok=True)
    own = ledger.state / f"{options}.{uuid.uuid4().hex}.running"
    presence = FileLock(own)
    with ledger.lock:
        for other in list(ledger.state.glob("*.running")):
            if not _is_held(other):
                other.unlink(missing_ok=True)
            elif not other.name.startswith(options):
                raise InputError(
                    f"another run, with other options, is writing to {ledger.out}: wait, or choose another --out"
                )
        presence.acquire()
    try:
        yield
    finally:
        with ledger.lock:
            presence.release()
            own.unlink(missing_ok=True)
            unused = alone and made and all(path.name == "lock" for path in ledger.state.iterdir())
        if unused:
            with suppress(OSError):
                Path(ledger.lock.lock_file).unlink(missing_ok=True)
                for folder in made:
                    folder.rmdir()


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


class Failures:
    """The images that the finished shards of one run could not do, so that the last shard need not wait for them."""

    def __init__(self, ledger: Ledger, run: str, rank: int) -> None:
        self.ledger, self.pattern = ledger, f"{run}.*.failures"
        self.own = ledger.state / f"{run}.{rank}.failures"
        self.own.unlink(missing_ok=True)  # of an attempt that was killed

    def hand_in(self, failed: set[str], undone: Iterable[str]) -> set[str] | None:
        """Given this shard's failures, those of all shards; or None if one still has work, and so will be the last.

        `undone` yields the stems that have no results yet. It is read under the lock, and no further than needed.
        """
        with self.ledger.lock:
            if failed:
                with atomic_write(self.own) as file:
                    file.write(json.dumps(sorted(failed)).encode())
            lists, reported, confirmed = list(self.ledger.state.glob(self.pattern)), set(), set()
            for path in lists:
                with suppress(ValueError, FileNotFoundError):  # its shard is starting again, or will have to
                    reported.update(json.loads(path.read_bytes()))
            for stem in undone:
                if stem not in reported:
                    return None
                confirmed.add(stem)
            for path in lists:
                path.unlink(missing_ok=True)
            return confirmed
