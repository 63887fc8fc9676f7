"""Parametric Min-Loss: the cue weights w ≥ 0 that minimise ½‖w‖² + C · mean H(w) (equation 19)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.utils.data import DataLoader

from pml_torch.cuts.min_loss import most_violated
from pml_torch.errors import InputError
from pml_torch.learning.settings import LearnerSettings
from pml_torch.learning.stage import Stage
from pml_torch.proposer import Proposer
from pml_torch.runtime.host import to_numpy

FIRST_LAMBDA = -0.01
FIRST_STEP = 0.1  # relative to the largest weight

# One image's examples: `edges` [m, 2], `pairwise` [cues, m], `unary` [cues, S, n], `area` [n] and `overlap` [S, n].
Problem = Mapping[str, Tensor]


class ParametricMinLoss(Stage):
    """An epoch is one round, of `steps` passes over all examples. Each process takes a share of the images.

    The `alternation` is Algorithm 1: a structured SVM at fixed λs, by projected subgradients, then the exact λ-update.
    The `joint` method uses that H is convex: it minimises a cutting-plane model of it, whose dual bounds the optimum.
    """

    name = "weights"
    reads = ("contours", "regions", "energy.cues")

    def __init__(self, model: Proposer, problems: Sequence[Problem], settings: LearnerSettings) -> None:
        super().__init__(model, model.networks.energy)
        self.settings = settings
        self.problems, self.epochs = problems, settings.rounds
        self.weights = torch.nn.Parameter(torch.zeros(len(model.cue_weights), dtype=torch.float64))
        counts, sizes = [], torch.zeros(len(self.weights), dtype=torch.float64)
        for problem in problems:
            counts.append(len(problem["overlap"]))
            sizes += (problem["pairwise"].sum(1) + problem["unary"].abs().sum(2).mean(1).nan_to_num()) / problem[
                "area"
            ].sum()
        if not sum(counts):
            raise InputError("no training object covers more than half of any superpixel: lower model.superpixel_area")
        self.first_example = np.cumsum([0, *counts]).tolist()  # an example's id is its place in this order
        self.lambdas: Tensor
        self.unit: Tensor  # the weight at which each cue costs 1 a pixel: steps are taken in these units
        self.register_buffer("lambdas", torch.full((sum(counts),), FIRST_LAMBDA, dtype=torch.float64))
        self.register_buffer("unit", (len(problems) / sizes).nan_to_num(posinf=1.0))
        self.planes: list[list[float]] = []  # each: offset, then slopes
        self.objective, self.lower_bound = np.inf, 0.0

    def train_dataloader(self) -> DataLoader:
        return DataLoader(range(self.trainer.world_size), batch_size=self.trainer.world_size)  # type: ignore[arg-type]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.weights], lr=1.0)  # a round hands it the whole move

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["progress"] = [self.planes, self.objective, self.lower_bound]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.planes, self.objective, self.lower_bound = checkpoint["progress"]

    def training_step(self, _: Tensor) -> None:
        start = self.weights.detach().clone()
        best = self._joint(start) if self.settings.method == "joint" else self._structured_svm(start)
        self.objective, _, self.lambdas = self.evaluate(best, None)
        self.weights.grad = start - best
        self.optimizers().step()  # type: ignore[union-attr]
        self.model.networks.energy.weights.data.copy_(self.weights.data.clamp_(min=0))

        values = {f"weights/{name}": weight for name, weight in self.model.cue_weights.items()}
        values |= {"pml/objective": self.objective} | ({"pml/lower_bound": self.lower_bound} if self.planes else {})
        if self.logger and self.trainer.is_global_zero:
            self.logger.log_metrics(values, self.current_epoch + 1)
            self.logger.experiment.add_histogram("pml/lambda", self.lambdas, self.current_epoch + 1)  # type: ignore[attr-defined]

    def evaluate(self, weights: Tensor, lambdas: Tensor | None) -> tuple[float, Tensor, Tensor]:
        """The objective, the mean hinge's tangent plane [1 + cues], and the λs: the given ones, or else the best."""
        sums = weights.new_zeros(1 + len(weights) + len(self.lambdas))
        plane, found = sums.split([1 + len(weights), len(self.lambdas)])

        def tangent(index: int) -> tuple[slice, Tensor, Tensor]:
            ids = slice(*self.first_example[index : index + 2])
            problem = {key: value.to(self.device) for key, value in self.problems[index].items()}
            pairwise, unary = problem["pairwise"].double(), problem["unary"].double()
            violation = most_violated(
                problem["edges"], weights @ pairwise, torch.tensordot(weights, unary, 1), problem["area"],
                problem["overlap"], None if lambdas is None else lambdas[ids],
            )  # fmt: skip
            slopes = unary.flatten(1) @ violation.nodes.flatten() + pairwise @ violation.edges.sum(0)
            return ids, violation.lambdas, torch.cat([violation.offset.sum()[None], slopes])

        mine = np.flatnonzero(np.diff(self.first_example))[self.global_rank :: self.trainer.world_size]
        for ids, own_lambdas, own_plane in self.share(tangent, mine.tolist()):
            found[ids] = own_lambdas
            plane += own_plane
        plane, found = self.trainer.strategy.reduce(sums, reduce_op="sum").split([len(plane), len(found)])
        plane = plane / len(found)
        return float(weights @ weights / 2 + self.settings.C * (plane[0] + plane[1:] @ weights)), plane, found

    def _structured_svm(self, weights: Tensor) -> Tensor:
        """Equation 23, by projected subgradient steps. Returns the best point visited.

        The weights differ a hundredfold in how far they can move, so each has a step size of its own (Rprop).
        """
        scaled = weights / self.unit
        reach = max(float(scaled.max()), float(self.lambdas.abs().median()), 1e-12)
        steps = torch.optim.Rprop([scaled], FIRST_STEP * reach, (0.5, 1.3), (1e-9 * reach, 10 * reach))
        best, least = weights, np.inf
        for _ in range(self.settings.steps):
            weights = scaled * self.unit
            objective, plane, _ = self.evaluate(weights, self.lambdas)
            if objective < least:
                best, least = weights, objective
            scaled.grad = (weights + self.settings.C * plane[1:]) * self.unit
            steps.step()
            scaled.clamp_(min=0)
        return best

    def _joint(self, best: Tensor) -> Tensor:
        for _ in range(self.settings.steps):
            weights = best
            if self.planes:
                proposal, bound = _minimise_planes(np.array(self.planes), self.settings.C, to_numpy(self.unit))
                weights, self.lower_bound = best.new_tensor(proposal), max(self.lower_bound, bound)
            if self.objective - self.lower_bound <= self.settings.tolerance * self.lower_bound:
                break
            objective, plane, _ = self.evaluate(weights, None)
            self.planes.append(plane.tolist())
            if objective < self.objective:
                best, self.objective = weights, objective
        return best


def _minimise_planes(planes: np.ndarray, c: float, unit: np.ndarray) -> tuple[np.ndarray, float]:
    """The w ≥ 0 that minimises ½‖w‖² + c · max(0, planes), and a lower bound on that minimum by weak duality."""
    offsets, slopes = planes[:, 0], planes[:, 1:]
    unit = unit / max(np.abs(slopes * unit).max(), 1e-30) * offsets.max()
    rows = np.c_[-slopes * unit, np.ones(len(planes))]  # the variables are w / unit, then the slack
    curvature = np.r_[unit**2 / c, 0]
    slack = np.eye(len(curvature))[-1]
    result = minimize(
        lambda x: (curvature @ x**2 / 2 + x[-1], curvature * x + slack),
        slack * offsets.max(),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(slack),
        constraints={"type": "ineq", "fun": lambda x: rows @ x - offsets, "jac": lambda _: rows},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    shares = result.multipliers.clip(0)
    shares = c * shares / max(1, shares.sum())
    scaled = result.x[:-1]
    scaled[scaled < 1e-9 * scaled.max(initial=0)] = 0  # a weight at its bound comes back as rounding noise
    return scaled * unit, float(shares @ offsets - np.square((shares @ slopes).clip(max=0)).sum() / 2)
