"""A min-heap for kernels, over twice as fast as Numba's `heapq`.

It is an int64 array: the number of entries, and then the entries, each a float32 key above a 32-bit item.
"""

import numpy as np
from numpy import uint32 as u32

from pml_torch.runtime.jit import Array, Index, inline


@inline
def empty(room: int) -> Array:
    heap = np.empty(room + 1, np.int64)
    heap[0] = 0
    return heap


@inline
def push(heap: Array, key: Index, item: Index) -> None:
    """The heap must have room."""
    heap[0] += 1
    _rise(heap, u32(heap[0]), np.int64(_ordered(np.float32(key).view(np.int32))) << 32 | np.int64(item))


@inline
def pop(heap: Array) -> tuple[np.float32, int]:
    """The least key and its item; of equal keys, the lowest item."""
    size, top, hole = u32(heap[0]), heap[1], u32(1)
    while 2 * hole < size:  # the hole sinks all the way, which takes no branch that could be mispredicted
        child = u32(2 * hole)
        child = u32(child + (heap[u32(child + 1)] < heap[child]))
        heap[hole], hole = heap[child], child
    _rise(heap, hole, heap[size])
    heap[0] -= 1
    return np.int32(_ordered(top >> 32)).view(np.float32), top & 0xFFFFFFFF


@inline
def _rise(heap: Array, hole: Index, entry: Index) -> None:
    while hole > 1 and heap[hole >> u32(1)] > entry:
        heap[hole], hole = heap[hole >> u32(1)], u32(hole >> u32(1))
    heap[hole] = entry


@inline
def _ordered(bits: Index) -> Index:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
