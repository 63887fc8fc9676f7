"""Tensors on disk under a key of everything that they depend on, so that an entry is never stale."""

from pathlib import Path
from typing import Any

import torch

from pml_torch.learning import archives


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._whole: set[tuple[str, str]] = set()  # the entries that this process has written or checked

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.folder,)

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / f"{key}.pt"

    def has(self, kind: str, key: str) -> bool:
        """A damaged entry counts as absent, and so is computed again."""
        if (kind, key) not in self._whole and archives.is_whole(self.path(kind, key)):
            self._whole.add((kind, key))
        return (kind, key) in self._whole

    def write(self, kind: str, key: str, value: Any) -> None:
        archives.write(self.path(kind, key), value)
        self._whole.add((kind, key))

    def read(self, kind: str, key: str) -> Any:
        return torch.load(self.path(kind, key), map_location="cpu", weights_only=True, mmap=True)
