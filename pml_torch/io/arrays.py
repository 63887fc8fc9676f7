"""Arrays and tensors, whose axes have no names."""

import numpy as np
import torch
from torch import Tensor

from pml_torch.errors import InputError
from pml_torch.io.selection import Selection
from pml_torch.io.stack import Plane, Stack, check_size, looks_like_alpha
from pml_torch.runtime.host import to_numpy

MOST_CHANNELS_LAST = 32  # a longer last axis is taken for the width


def has_channels_last(shape: tuple[int, ...]) -> bool:
    return shape[-1] <= MOST_CHANNELS_LAST and shape[-1] < min(shape[-3:-1])


class ArrayStack(Stack):
    def __init__(self, array: np.ndarray | Tensor, selection: Selection) -> None:
        values = _from_tensor(array) if isinstance(array, Tensor) else array
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
        values = np.asarray(values)
        if values.ndim == 2:
            values = values[None, ..., None]
        elif values.ndim == 3 and (axis := _channel_axis(values.shape)) is not None:
            values = np.moveaxis(values, axis, -1)[None]
            self.may_be_short_stack = axis == 0 and not isinstance(array, Tensor)
        elif values.ndim == 3:
            values, self.unnamed = values[..., None], True
        elif values.ndim == 4 and (selection.plane is not None or selection.project):
            values = values if _channel_axis(values.shape[1:]) == -1 else np.moveaxis(values, 1, -1)
        else:
            raise InputError(
                f"an array of shape {values.shape} is not an image: give [H, W], [H, W, C] or [C, H, W], a list for "
                "several images, or plane= or project= for a stack"
            )
        self.planes = values  # [P, H, W, C]
        self.count, self.size = len(values), (values.shape[1], values.shape[2])
        check_size(*self.size)
        if not values.size or values.dtype.kind not in "biuf":
            raise InputError(f"an image must hold real numbers, and this array holds {values.size} of {values.dtype}")

    def read(self, index: int, orientation: int) -> Plane:
        values = self.planes[index]
        return Plane(values, values.shape[2] == 4 and looks_like_alpha(values[..., 3]))


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    for counts in ((1, 3, 4), (2,)):
        first, last = shape[0] in counts, shape[-1] in counts
        if first and last:
            raise InputError(f"an array of shape {shape} could have its channels first or last: give a PIL image")
        if first or last:
            return 0 if first else -1
    return -1 if has_channels_last(shape) else None


def _from_tensor(tensor: Tensor) -> np.ndarray:
    if tensor.dtype != torch.bfloat16:
        return to_numpy(tensor)
    # NumPy lacks this type, and once widened its values would no longer be known for bytes over 255.
    as_bytes = (tensor.float() * 255).round() / 255
    return to_numpy(as_bytes if as_bytes.bfloat16().equal(tensor) else tensor.float())
