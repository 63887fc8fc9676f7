"""What the learned merging knows of each segment, and how it compares two of them."""

from typing import NamedTuple

import numpy as np

from pml_torch.hierarchy.isolation import TREES, anomaly_scores
from pml_torch.modeling.pair_classifier import probability
from pml_torch.runtime.jit import Array, kernel

SMALLEST_AREA = 32
PARTNERS = 16  # each sample is compared with this many of the other segment's
SILHOUETTE_SAMPLES = 48
# The columns that describe a pair. The paper's come first: five `_distances` by each metric, and three of colour.
CONTOUR, SHARE_OF_PERIMETER, LENGTH, SIZE = range(4)
EUCLIDEAN, COSINE, LAB, PAPER_FEATURES = 4, 9, 14, 17
OUTLINE, APART, SMALLER_AREA, LEAST_OBJECTNESS, OBJECTNESS_CHANGE, BACKBONE_DISTANCE, FEATURES = range(17, 24)
EDGE_CHANNELS = 3  # contour, object outline and "apart"
OBJECTNESS, DEEP = 3, 4  # columns of `Segments.sums`, after L, a and b


class Segments(NamedTuple):
    """n segments and m pairs. Merging changes the arrays in place."""

    vectors: Array  # [pixels, d], the representation
    pixels: Array  # [n, 2P]: a uniform draw of each segment's pixels, in random order
    drawn: Array  # [n], how many
    samples: Array  # [n, 2, d, P + PARTNERS]: the draw's inliers, plain and at unit length, repeated to fill the row
    sampled: Array  # [n], how many
    sums: Array  # [n, k] over each segment's pixels: Lab, objectness and the backbone's features
    perimeter: Array  # [n]
    boundary: Array  # [m, ≥ EDGE_CHANNELS] sums along each pair's boundary
    weights: Array  # these three are the `PairClassifier`
    biases: Array
    trees: Array
    filtered: bool
    log: Array  # [rows, FEATURES + channels]: training reads each compared pair's features and boundary means here
    logged: Array  # [1], the rows in use


@kernel
def start(segments: Segments) -> None:
    np.random.seed(0)  # Numba's own generator for this thread, so NumPy's is untouched
    for segment in range(len(segments.drawn)):
        _sample(segments, segment)


@kernel
def join(segments: Segments, kept: int, absorbed: int, shared_length: float, areas: Array) -> None:
    """`areas` are those before the merge."""
    pixels, drawn = segments.pixels, segments.drawn
    total = min(drawn[kept] + drawn[absorbed], pixels.shape[1])
    own = min(drawn[kept], max(total - drawn[absorbed], round(total * areas[kept] / (areas[kept] + areas[absorbed]))))
    for i in range(own, total):
        j = int(np.random.random() * (i + 1))
        pixels[kept, i] = pixels[kept, j]
        pixels[kept, j] = pixels[absorbed, i - own]
    drawn[kept] = total
    for k in range(segments.sums.shape[1]):
        segments.sums[kept, k] += segments.sums[absorbed, k]
    segments.perimeter[kept] += segments.perimeter[absorbed] - 2 * shared_length
    _sample(segments, kept)


@kernel
def join_boundaries(segments: Segments, kept: int, absorbed: int) -> None:
    for k in range(segments.boundary.shape[1]):
        segments.boundary[kept, k] += segments.boundary[absorbed, k]


@kernel
def dissimilarity(segments: Segments, a: int, b: int, edge: int, length: float, areas: Array) -> float:
    """From 0 to 1; negative for a sliver, which is absorbed across its weakest boundary before all else."""
    boundary, sums = segments.boundary[edge], segments.sums
    if min(areas[a], areas[b]) < SMALLEST_AREA:
        return boundary[0] / length - 2
    features = np.empty(FEATURES, np.float32)
    features[CONTOUR] = boundary[0] / length
    features[SHARE_OF_PERIMETER] = length / min(segments.perimeter[a], segments.perimeter[b])
    features[LENGTH], features[SIZE] = np.sqrt(length), np.sqrt(areas[a] + areas[b])
    count = max(segments.sampled[a], segments.sampled[b])
    _distances(segments.samples[a, 0], segments.samples[b, 0], count, False, features[EUCLIDEAN:COSINE])
    _distances(segments.samples[a, 1], segments.samples[b, 1], count, True, features[COSINE:LAB])
    for k in range(3):
        features[LAB + k] = abs(sums[a, k] / areas[a] - sums[b, k] / areas[b])

    features[OUTLINE], features[APART] = boundary[1] / length, boundary[2] / length
    features[SMALLER_AREA] = np.log(min(areas[a], areas[b]))
    first, second = sums[a, OBJECTNESS] / areas[a], sums[b, OBJECTNESS] / areas[b]
    features[LEAST_OBJECTNESS], features[OBJECTNESS_CHANGE] = min(first, second), abs(first - second)
    both = own = other = 1e-12
    for k in range(DEEP, sums.shape[1]):
        both, own, other = both + sums[a, k] * sums[b, k], own + sums[a, k] ** 2, other + sums[b, k] ** 2
    features[BACKBONE_DISTANCE] = 1 - both / np.sqrt(own * other)

    row = segments.logged[0]
    if row < len(segments.log):
        for k in range(segments.log.shape[1]):
            segments.log[row, k] = features[k] if k < FEATURES else boundary[k - FEATURES] / length
        segments.logged[0] += 1
    return probability(features, segments.weights, segments.biases, segments.trees)


@kernel
def silhouette(segments: Segments, a: int, b: int, around: Array, areas: Array) -> float:
    """From -1 to 1: how much nearer the samples of a ∪ b are to one another than to those of the segments `around`."""
    samples, count = segments.samples, min(SILHOUETTE_SAMPLES, segments.samples.shape[3])
    share = areas[a] / (areas[a] + areas[b])
    total = 0.0
    for i in range(count):
        own = a if i + 0.5 < count * share else b
        within = outside = pooled = 0.0
        for other in range(len(areas)):
            if not (around[other] or other == a or other == b):  # noqa: SIM109
                continue
            mean = 0.0
            for j in range(count):
                squared = 0.0
                for k in range(samples.shape[2]):
                    squared += (samples[own, 0, k, i] - samples[other, 0, k, j]) ** 2
                mean += np.sqrt(squared) / count
            if around[other]:
                outside, pooled = outside + mean * segments.sampled[other], pooled + segments.sampled[other]
            else:
                within += mean * (share if other == a else 1 - share)
        if pooled:
            total += (outside / pooled - within) / max(outside / pooled, within, 1e-12)
    return total / count


@kernel
def _sample(segments: Segments, segment: int) -> None:
    samples, dimensions = segments.samples[segment], segments.vectors.shape[1]
    points = np.empty((segments.drawn[segment], dimensions), np.float32)
    for i in range(len(points)):
        for k in range(dimensions):
            points[i, k] = segments.vectors[segments.pixels[segment, i], k]
    scores = np.zeros(len(points))
    if segments.filtered and len(points) >= SMALLEST_AREA:
        scores = anomaly_scores(points, TREES)
    limit, count = max(0.5, scores.mean()), 0  # where most score as outliers, the more typical ones stay
    for i in range(len(points)):
        if scores[i] <= limit + 1e-9 and count < samples.shape[2] - PARTNERS:
            norm = 1e-12
            for k in range(dimensions):
                norm += points[i, k] ** 2
            for k in range(dimensions):
                samples[0, k, count], samples[1, k, count] = points[i, k], points[i, k] / np.sqrt(norm)
            count += 1
    segments.sampled[segment] = count
    for row in samples.reshape(2 * dimensions, -1):
        for i in range(count, len(row)):
            row[i] = row[i - count]


@kernel
def _distances(a: Array, b: Array, count: int, cosine: bool, out: Array) -> None:
    """The least, greatest, mean, median and centroid distance of samples [d, ≥ count + PARTNERS]."""
    table = np.zeros((PARTNERS, count), np.float32)
    centroid = both = own = other = 1e-12
    for k in range(len(a)):
        ours = a[k]
        for shift in range(PARTNERS):
            theirs, row = b[k, shift:], table[shift]
            for i in range(count):
                row[i] += (ours[i] - theirs[i]) * (ours[i] - theirs[i])
        p, q = ours[:count].mean(), b[k, :count].mean()
        centroid, both, own, other = centroid + (p - q) ** 2, both + p * q, own + p * p, other + q * q
    values = table.reshape(-1)
    for i in range(len(values)):
        values[i] = values[i] * np.float32(0.5) if cosine else np.sqrt(values[i])
    low, high, total = values[0], values[0], np.float32(0)
    for value in values:
        low, high, total = min(low, value), max(high, value), total + value
    out[0], out[1], out[2] = low, high, total / len(values)
    for _ in range(10):  # the median by bisection: counting vectorises, and sorting does not
        middle, below = np.float32((low + high) / 2), 0
        for i in range(len(values)):
            below += values[i] < middle
        low, high = (middle, high) if 2 * below < len(values) else (low, middle)
    out[3], out[4] = (low + high) / 2, 1 - both / np.sqrt(own * other) if cosine else np.sqrt(centroid)
    for k in range(0 if cosine else 5):
        out[k] = np.log1p(out[k])
