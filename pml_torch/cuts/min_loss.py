"""The min-hinge of equations 16 to 18.

With the truth y* = [v > ½], the hinge is h(λ) = max_y ℓ(y) + E(y*) - E(y), and H is its least value over λ in [-1, 0].
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pml_torch.cuts.solve import LAMBDA_RANGE, parametric_min_cut
from pml_torch.errors import InputError


@dataclass
class Violation:
    """The loss-augmented labellings of S examples on one graph, as the hinge's tangent plane at them."""

    lambdas: Tensor  # [S]
    offset: Tensor  # [S], the loss plus the area term
    nodes: Tensor  # [S, n], the hinge's slope in each unary
    edges: Tensor  # [S, m], its slope in each edge weight

    def hinge(self, weights: Tensor, unary: Tensor) -> Tensor:
        """[S]."""
        return self.offset + (self.nodes * unary).sum(1) + self.edges @ weights.double()


@torch.no_grad()
def most_violated(
    edges: Tensor, weights: Tensor, unary: Tensor, area: Tensor, overlap: Tensor, lambdas: Tensor | None = None
) -> Violation:
    """Loss-augmented inference for `unary` and `overlap` [S, n], at `lambdas` [S] or else at each example's best λ."""
    area, overlap = area.double(), overlap.double()
    truth = overlap > 0.5
    loss_slope = area * (1 - 2 * overlap) / (overlap @ area)[:, None]  # the empty labelling's loss is 1
    augmented = unary - loss_slope
    if lambdas is not None:
        smaller = larger = parametric_min_cut(edges, weights, augmented + lambdas[:, None] * area, area, (0, 0)) > 0
        mix = torch.zeros_like(lambdas)[:, None]
    else:
        # The hinge's slope in λ is area(truth) - area(labelling): it is least where the one crosses the other.
        thresholds = parametric_min_cut(edges, weights, augmented, area, LAMBDA_RANGE)
        falling, order = thresholds.sort(dim=1, descending=True)
        wanted = truth.double() @ area
        crossing = (area[order].cumsum(1) < wanted[:, None]).sum(1, keepdim=True).clamp_max(len(area) - 1)
        lambdas = falling.gather(1, crossing)[:, 0].clamp(*LAMBDA_RANGE)
        smaller, larger = thresholds > lambdas[:, None], thresholds >= lambdas[:, None]
        # Mixing the two labellings so that their slopes cancel gives a subgradient of H itself.
        below, above = smaller.double() @ area, larger.double() @ area
        mix = ((wanted - below) / (above - below)).nan_to_num(0).clamp(0, 1)[:, None]

    def cut(labelling: Tensor) -> Tensor:
        return (labelling.index_select(1, edges[:, 0]) != labelling.index_select(1, edges[:, 1])).double()

    taken = torch.lerp(smaller.double(), larger.double(), mix)
    nodes = truth.double() - taken
    offset = 1 + (loss_slope * taken).sum(1) + lambdas * (nodes @ area)
    separated = cut(smaller) if smaller is larger else torch.lerp(cut(smaller), cut(larger), mix)
    return Violation(lambdas, offset, nodes, cut(truth) - separated)


def parametric_min_loss(edges: Tensor, weights: Tensor, unary: Tensor, area: Tensor, overlap: Tensor) -> Tensor:
    """The min-hinge H of equation 18: a scalar, differentiable in `weights` and `unary`.

    It bounds from above the loss of the best cut of Σ (unary + λ·area)·y + Σ weights·[y_p ≠ y_q] over λ in [-1, 0].

    Args:
        edges: node indices [m, 2].
        weights: [m] ≥ 0.
        unary: finite, [n]; or [S, n] for S objects on one graph, whose mean is returned.
        area: [n] > 0. Keep it in pixels or counts, not fractions: λ is a reward of at most 1 for a unit of area.
        overlap: shaped like `unary`, the share of each node that lies in the object. The truth is `overlap > ½`.
    """
    if overlap.shape != unary.shape or area.shape != unary.shape[-1:]:
        shapes = f"{list(unary.shape)}, {list(overlap.shape)} and {list(area.shape)}"
        raise InputError(f"unary and overlap must both be [n] or [S, n], and area [n], not {shapes}")
    if not ((area > 0) & area.isfinite()).all() or not unary.isfinite().all():
        raise InputError("area must be finite and positive, and unary finite")
    if not ((overlap >= 0) & (overlap <= 1)).all() or not (overlap > 0.5).any(-1).all():
        raise InputError("overlap must lie in [0, 1], and exceed ½ somewhere: otherwise the truth is empty")
    unaries = torch.atleast_2d(unary)
    violation = most_violated(edges, weights, unaries, area, torch.atleast_2d(overlap))
    return violation.hinge(weights, unaries).mean().to(unary.dtype if unary.is_floating_point() else torch.float64)
