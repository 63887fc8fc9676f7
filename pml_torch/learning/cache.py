"""Tensors on disk under a key of everything that they depend on, so that an entry is never stale."""

from pathlib import Path
from typing import Any

import torch

from pml_torch.runtime.files import atomic_write


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / f"{key}.pt"

    def has(self, kind: str, key: str) -> bool:
        return self.path(kind, key).exists()

    def write(self, kind: str, key: str, value: Any) -> None:
        with atomic_write(self.path(kind, key)) as file:
            torch.save(value, file)

    def read(self, kind: str, key: str) -> Any:
        return torch.load(self.path(kind, key), map_location="cpu", weights_only=True, mmap=True)
