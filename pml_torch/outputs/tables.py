"""Objects and their counts as CSV files, for a spreadsheet."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from pml_torch.outputs.encoding import compact_json, plain_numbers
from pml_torch.outputs.segmented import Segmented

# It starts as no formula does, and its extension keeps it from being a number or a date.
PLAIN_NAME = re.compile(r"\w.*\.[a-z]\w+", re.IGNORECASE | re.DOTALL)


def objects_part(result: Segmented) -> bytes:
    return _part(result.job.name, result.table)


def count_part(result: Segmented) -> bytes:
    return _part(result.job.name, {"count": np.array([len(result.objects)])})


def merge(parts: Iterable[bytes], file: BinaryIO) -> None:
    """Images may differ in their channels, so the header is known only once all are read."""
    heads, bodies = zip(*((json.loads(head), body) for head, body in (part.split(b"\n") for part in parts)))
    header = list(dict.fromkeys(column for _, columns in heads for column in columns))
    # Excel needs the mark to read UTF-8, and some other readers trip over it.
    file.write((b"" if all(name.isascii() for name, _ in heads) else codecs.BOM_UTF8) + b"file,")
    file.write(",".join(header).encode() + b"\r\n")
    for (name, columns), body in zip(heads, bodies):
        text, table = io.StringIO(), dict(zip(columns, json.loads(body)))
        cell, blank = name if PLAIN_NAME.fullmatch(name) else f"./{name}", [None] * len(table[columns[0]])
        rows: Iterable[Any] = zip(*(table.get(column, blank) for column in header))
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([cell, *row] for row in rows)
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _part(name: str, table: dict[str, np.ndarray]) -> bytes:
    return compact_json([name, list(table)]) + b"\n" + compact_json([plain_numbers(one) for one in table.values()])
