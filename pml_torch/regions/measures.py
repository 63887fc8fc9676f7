"""The sizes, places and shared boundaries of a label map's regions."""

import numpy as np

from pml_torch.runtime.jit import Array, kernel

POINTS = 8  # pixels that stand for a region when feature maps are pooled


@kernel
def boundaries(labels: Array, contours: Array) -> tuple[Array, Array, Array]:
    """The pairs [m, 2] that touch, their boundary's length [m], and the mean [m, k] of `contours` [k, H, W] on it."""
    height, width = labels.shape
    newest = np.full(labels.max() + 1, -1, np.int32)  # each region's edges to higher labels form a linked list
    room = 2 * height * width
    older, edges = np.empty(room, np.int32), np.empty((room, 2), np.int64)
    length, total = np.empty(room, np.float32), np.empty((room, len(contours)), np.float32)
    count = 0
    for y in range(height):
        for x in range(width):
            for down in range(2):
                other_y, other_x = y + down, x + 1 - down
                if other_y == height or other_x == width or labels[y, x] == labels[other_y, other_x]:
                    continue
                p, q = min(labels[y, x], labels[other_y, other_x]), max(labels[y, x], labels[other_y, other_x])
                edge = newest[p]
                while edge >= 0 and edges[edge, 1] != q:
                    edge = older[edge]
                if edge < 0:
                    edge = count
                    count += 1
                    older[edge], newest[p] = newest[p], edge
                    edges[edge, 0], edges[edge, 1], length[edge], total[edge] = p, q, 0, 0
                length[edge] += 1
                for channel in range(len(contours)):
                    total[edge, channel] += max(contours[channel, y, x], contours[channel, other_y, other_x])
    return edges[:count].copy(), length[:count].copy(), total[:count] / length[:count].reshape(-1, 1)


@kernel
def extents(labels: Array, n: int) -> tuple[Array, Array]:
    """Each label's area [n] and box [n, 4]."""
    height, width = labels.shape
    area = np.zeros(n, np.int64)
    boxes = np.zeros((len(area), 4), np.int64)
    for y in range(height):
        start = 0
        for x in range(1, width + 1):
            p = labels[y, start]
            if x < width and labels[y, x] == p:
                continue
            if area[p] == 0:
                boxes[p, 0], boxes[p, 1] = start, y
            area[p] += x - start
            boxes[p, 0], boxes[p, 2], boxes[p, 3] = min(boxes[p, 0], start), max(boxes[p, 2], x), y + 1
            start = x
    return area, boxes


@kernel
def positions(labels: Array, area: Array) -> tuple[Array, Array, Array]:
    """Each label's centre [n, 2], length along the frame [n], and points [n, POINTS, 2]."""
    height, width = labels.shape
    centre, border, points = np.zeros((len(area), 2)), np.zeros(len(area)), np.zeros((len(area), POINTS, 2))
    seen, picked = np.zeros(len(area), np.int64), np.zeros(len(area), np.int64)
    for y in range(height):
        for x in range(width):
            p = labels[y, x]
            centre[p, 0] += x + 0.5
            centre[p, 1] += y + 0.5
            border[p] += (x == 0) + (y == 0) + (x == width - 1) + (y == height - 1)
            seen[p] += 1
            while (2 * picked[p] + 1) * area[p] <= 2 * POINTS * seen[p]:  # evenly spaced in raster order
                points[p, picked[p], 0], points[p, picked[p], 1] = x + 0.5, y + 0.5
                picked[p] += 1
    return centre / area.reshape(-1, 1), border, points
