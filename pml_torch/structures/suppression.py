"""Greedy selection of masks by quality and by how little they overlap those already chosen."""

import numpy as np
from torch import Tensor

from pml_torch.runtime import heap, host
from pml_torch.runtime.jit import Array, kernel
from pml_torch.structures.masks import mask_boxes


def select(
    members: Tensor,
    area: Tensor,
    boxes: Tensor,
    quality: Tensor,
    limit: int,
    diversity: float,
    max_overlap: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Repeatedly take the mask with the highest quality × (1 - IoU with the nearest taken mask) ** diversity.

    `members` is bool [C, n], `area` [n] and `boxes` [n, 4] are the superpixels', and `quality` [C] is ≥ 0. Masks whose
    IoU with a taken one exceeds `max_overlap` are dropped. Returns at most `limit` indices, and their falling scores.
    """

    def choose(members: Array, area: Array, boxes: Array, quality: Array) -> tuple[Array, Array]:
        padding = -len(area) % 64
        bits = np.pad(np.packbits(members, axis=1, bitorder="little"), ((0, 0), (0, padding // 8)))
        byte_bits = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0, bitorder="little")
        byte_areas = np.pad(area, (0, padding)).reshape(-1, 8) @ byte_bits.astype(np.float32)
        return _select(bits.view(np.uint64), byte_areas, boxes, quality, limit, float(diversity), float(max_overlap))

    return host.run(choose, members, area.float(), mask_boxes(members, boxes), quality.float())


@kernel
def _shared_area(words: Array, a: int, b: int, byte_areas: Array) -> float:
    total = 0.0
    for word in range(words.shape[1]):
        both = words[a, word] & words[b, word]
        if both:
            for byte in range(8):
                total += byte_areas[8 * word + byte, (both >> np.uint64(8 * byte)) & np.uint64(255)]
    return total


@kernel
def _select(
    words: Array, byte_areas: Array, boxes: Array, quality: Array, limit: int, diversity: float, max_overlap: float
) -> tuple[Array, Array]:
    count = len(words)
    areas = np.array([_shared_area(words, c, c, byte_areas) for c in range(count)])
    # A score can only fall, so a mask is compared with the newly taken ones only when it reaches the top of the heap.
    queue = heap.empty(count)
    for c in range(count):
        heap.push(queue, -quality[c], c)
    overlap, compared = np.full(count, 0.0 if diversity else max_overlap), np.zeros(count, np.int64)
    taken, scores, total = np.empty(count, np.int64), np.empty(count, np.float32), 0
    while queue[0] and total < limit:
        key, c = heap.pop(queue)
        nearest = overlap[c]
        for i in range(compared[c], total):
            other = taken[i]
            both = areas[c] + areas[other]
            width = min(boxes[c, 2], boxes[other, 2]) - max(boxes[c, 0], boxes[other, 0])
            height = min(boxes[c, 3], boxes[other, 3]) - max(boxes[c, 1], boxes[other, 1])
            most = min(areas[c], areas[other], max(width, 0) * max(height, 0))
            if most > nearest * (both - most):
                shared = _shared_area(words, c, other, byte_areas)
                nearest = max(nearest, shared / (both - shared))
                if nearest > max_overlap:
                    break
        compared[c] = total
        if nearest > max_overlap:
            continue
        if nearest > overlap[c]:
            overlap[c] = nearest
            heap.push(queue, -quality[c] * (1 - nearest) ** diversity, c)
        else:
            taken[total], scores[total] = c, -key
            total += 1
    return taken[:total], scores[:total]
