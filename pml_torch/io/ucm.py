"""BSDS500's `ucm2` files."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image
from skimage.measure import label as components

from pml_torch.errors import InputError
from pml_torch.runtime.jit import Array


def write(ucm2: Array, file: BinaryIO) -> None:
    from scipy.io import savemat

    savemat(file, {"ucm2": ucm2.astype(np.float64)}, do_compression=True)


def picture(ucm: Array) -> Image.Image:
    """Stronger boundaries are darker."""
    return Image.fromarray((255 * (1 - ucm)).astype(np.uint8))


def read(path: Path, names: tuple[str, ...] = ("ucm2",)) -> Array:
    """The first of the variables `names` that a MATLAB file holds."""
    from scipy.io.matlab import MatReadError, loadmat

    with path.open("rb") as file:
        try:
            content = loadmat(file, variable_names=names)
        except (MatReadError, ValueError, LookupError, NotImplementedError, OSError) as error:
            raise InputError(f"{path} is not a whole MATLAB file of version 7 or below") from error
    for name in names:
        if name in content:
            return np.asarray(content[name])
    raise InputError(f"{path} has no variable named {' or '.join(names)}")


def partition(ucm2: Array, threshold: float) -> Array:
    """int32 labels [H, W] from 0 of the regions that the boundaries above `threshold` enclose."""
    inside = ucm2 <= threshold
    inside[::2, ::2], inside[1::2, 1::2] = False, True
    labels = components(inside, connectivity=1)[1::2, 1::2]
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape).astype(np.int32)
