"""Colour and texture histograms of superpixels, and their intersection kernel (equation 3)."""

import math

import torch
from torch import Tensor

COLOUR_BINS = 16
ORIENTATIONS, MAGNITUDES = 8, 4


def histogram(labels: Tensor, area: Tensor, bins: Tensor, count: int) -> Tensor:
    """From each pixel's bin in k histograms, int [k, H, W], to [n, k·count] that sums to 1 for each of n `labels`."""
    ones, offset = area.new_ones(1).expand(labels.numel()), labels.flatten().long() * count
    counts = [ones.new_zeros(len(area) * count).index_add_(0, offset + plane.flatten(), ones) for plane in bins]
    return torch.cat([own.view(len(area), count) for own in counts], 1) / (len(bins) * area[:, None])


def colour_histograms(labels: Tensor, area: Tensor, lab: Tensor) -> Tensor:
    unit = torch.cat([lab[:1] / 100, lab[1:] / 128 + 0.5])
    return histogram(labels, area, (unit * COLOUR_BINS).clamp_(0, COLOUR_BINS - 1).int(), COLOUR_BINS)


def texture_histograms(labels: Tensor, area: Tensor, gradient: Tensor) -> Tensor:
    """Joint histograms of the direction and the log size of the lightness `gradient` [xy, H, W]."""
    direction = ((torch.atan2(gradient[1], gradient[0]) / math.pi + 1) * ORIENTATIONS + 0.5).int() % ORIENTATIONS
    magnitude = (gradient.square().sum(0).log1p() * 0.8).clamp_max(MAGNITUDES - 1).int()
    return histogram(labels, area, (direction * MAGNITUDES + magnitude)[None], ORIENTATIONS * MAGNITUDES)


def intersection(histograms: Tensor, pairs: Tensor) -> Tensor:
    """[k] similarities from 0 to 1 of `pairs` [k, 2] of rows."""
    return torch.minimum(histograms[pairs[:, 0]], histograms[pairs[:, 1]]).sum(1)
