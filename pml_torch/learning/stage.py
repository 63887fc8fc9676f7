"""What every training stage shares: resumable checkpoints and steps that do not depend on the process count."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pml_torch.checkpoint import content as model_content
from pml_torch.learning.settings import GradientSettings, Settings
from pml_torch.learning.views import View
from pml_torch.proposer import Proposer

STEPS_PER_EPOCH = 50  # an epoch is only the span between two checkpoints


class Stage(LightningModule):
    """Trains one `head` of a model, for `epochs` epochs."""

    name: ClassVar[str]
    reads: ClassVar[tuple[str, ...]]  # the heads whose outputs it learns from; their weights key what it caches
    epochs: int

    def __init__(self, model: Proposer, head: nn.Module) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.trained = list(head.requires_grad_(True).parameters())
        self.share: Callable[..., Iterator[Any]] = map  # spreads examples over this process's threads
        self.has_hierarchy = False  # whether the model's is fit to use
        self.automatic_optimization = False
        self.strict_loading = False  # checkpoints leave out the pretrained networks

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """`state_dict` is what a run resumes from, and `pml_torch` the model that users load."""
        content = checkpoint["pml_torch"] = model_content(self.model)
        own = {key: value for key, value in checkpoint["state_dict"].items() if not key.startswith("model.")}
        checkpoint["state_dict"] = own | {f"model.networks.{key}": value for key, value in content["state"].items()}
        if not self.has_hierarchy:
            content["config"]["hierarchy"] = None
            content["state"] = {k: v for k, v in content["state"].items() if not k.startswith("segmenter.")}


class Draws(Dataset):
    """An endless shuffled stream of views, in which draw i depends on i and the seed alone.

    It runs in laps of as many draws as there are views. A lap holds each view as often as its set's weight says, to
    within one, and so exactly once where the weights are equal.
    """

    def __init__(self, views: list[View], seed: int) -> None:
        self.views, self.seed = views, seed
        weights = np.array([view.sample.weight for view in views])
        self._ends = np.cumsum(weights / weights.max(initial=0))
        self._lap = (-1, np.empty(0, int))

    def example(self, view: View, random: np.random.Generator) -> Any:
        raise NotImplementedError

    def __getitem__(self, draw: int) -> tuple[int, Any]:
        lap, place = divmod(draw, len(self.views))
        if self._lap[0] != lap:
            self._lap = lap, self._order(lap)
        random = np.random.default_rng([self.seed, 1, draw])
        return int(random.integers(2**31)), self.example(self.views[self._lap[1][place]], random)

    def _order(self, lap: int) -> np.ndarray:
        random, count = np.random.default_rng([self.seed, 0, lap]), len(self.views)
        marks = (random.permutation(count) + random.random()) * (self._ends[-1] / count)
        return np.searchsorted(self._ends[:-1], marks, "right")


class GradientStage(Stage):
    """AdamW on the mean `loss` of `batch` draws a step, which the processes share among them."""

    def __init__(self, model: Proposer, head: nn.Module, draws: Draws, settings: Settings) -> None:
        super().__init__(model, head)
        self.draws, self.loaders = draws, settings.trainer.loaders
        self.settings: GradientSettings = getattr(settings, self.name)
        self.epochs = -(-self.settings.steps // STEPS_PER_EPOCH)

    def loss(self, example: Any) -> Tensor:
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        processes = self.trainer.world_size
        share = -(-self.settings.batch // processes)
        first = self.current_epoch * STEPS_PER_EPOCH
        last = min(first + STEPS_PER_EPOCH, self.settings.steps)
        mine = range(first * share * processes + self.global_rank, last * share * processes, processes)
        return DataLoader(self.draws, share, sampler=mine, collate_fn=list, num_workers=self.loaders)

    def training_step(self, batch: list[tuple[int, Any]]) -> None:
        def forward(draw: tuple[int, Any]) -> Tensor:
            torch.manual_seed(draw[0])  # the same dropout on whichever process gets the draw
            return self.loss(draw[1])

        def backward(loss: Tensor) -> Tensor:
            slopes = torch.autograd.grad(loss, self.trained, materialize_grads=True)
            return torch.cat([part.flatten() for part in (loss.detach(), *slopes)]).double()

        # In float64 the order of the sum does not matter. Training would amplify any rounding that did.
        total = torch.stack(list(self.share(backward, map(forward, batch)))).sum(0)
        mean = (self.trainer.strategy.reduce(total, reduce_op="sum") / (len(batch) * self.trainer.world_size)).float()
        for parameter, slope in zip(self.trained, mean[1:].split([part.numel() for part in self.trained])):
            parameter.grad = torch.empty_like(parameter).copy_(slope.view(parameter.shape))
        nn.utils.clip_grad_norm_(self.trained, 1.0)
        self.optimizers().step()  # type: ignore[union-attr]
        self.lr_schedulers().step()  # type: ignore[union-attr, call-arg]
        self.log(f"loss/{self.name}", mean[0], on_step=False, on_epoch=True, prog_bar=True, batch_size=1)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.trained, self.settings.rate, weight_decay=self.settings.decay, fused=True)
        total = self.settings.steps
        warm_up = max(1, total // 20)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / warm_up, 1 - step / total)
        )
        return [optimizer], [schedule]
