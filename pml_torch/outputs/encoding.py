"""Bytes from values, and from functions that write files."""

import io
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np


def written(write: Callable[..., Any], *arguments: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def compact_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def plain_numbers(column: np.ndarray) -> list[Any]:
    """To the seven digits that a float32 holds, and None for what is no number."""
    if column.dtype.kind != "f":
        return column.tolist()
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in column.tolist()]
