"""Tensors on disk under a key of everything that they depend on, so that an entry is never stale."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pml_torch.files import atomic_write
from pml_torch.host import to_numpy

LAYOUT = 1  # raise it when the code that fills an entry changes


def digest(*parts: Any) -> str:
    """A hash of nested plain values, bytes, arrays and tensors."""

    def binary(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            value = to_numpy(value)
        return hashlib.sha256(value.tobytes() if isinstance(value, np.ndarray) else value).hexdigest()

    return hashlib.sha256(json.dumps([LAYOUT, parts], sort_keys=True, default=binary).encode()).hexdigest()[:32]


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
