"""Bytes from values, and from functions that write files."""

import io
import json
from collections.abc import Callable
from typing import Any


def written(write: Callable[..., Any], *arguments: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def compact_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
