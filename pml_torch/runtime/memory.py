"""Keeping a process's memory flat over images of many sizes."""

import ctypes
import itertools
import os
import platform
from functools import cache

RELEASE_EVERY = 8  # images
_images = itertools.count(1)


def limit_operator_caches() -> None:
    """oneDNN and its wrapper each keep 1,024 compiled operators, and every new image size adds dozens.

    They read these variables at a process's first convolution.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def image_done() -> None:
    """Images of many sizes fragment glibc's heap, which then grows unless its free pages are handed back."""
    if next(_images) % RELEASE_EVERY == 0 and (library := _glibc()):
        library.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
