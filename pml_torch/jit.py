"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

Array = np.ndarray[Any, Any]
Index = Any  # an integer whose width and sign Numba infers


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL, so that a thread pool can run many at once."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no writable cache folder: compile in each process instead
        compiled.enable_caching()
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers, which spares hot loops the cost of passing arrays."""
    return numba.njit(inline="always", error_model="numpy")(function)
