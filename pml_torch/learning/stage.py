"""What every training stage shares: resumable checkpoints and steps that do not depend on the process count."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pml_torch import checkpoint as files
from pml_torch.proposer import Proposer

STEPS_PER_EPOCH = 50  # an epoch is only the span between two checkpoints


class Stage(LightningModule):
    """Trains one `head` of a model, for `epochs` epochs."""

    name: str
    epochs: int

    def __init__(self, model: Proposer, head: nn.Module, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, self.settings = model.requires_grad_(False), settings
        self.trained = list(head.requires_grad_(True).parameters())
        self.share: Callable[..., Iterator[Any]] = map  # spreads examples over this process's threads
        self.automatic_optimization = False
        self.strict_loading = False  # checkpoints leave out the pretrained networks

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["pml_torch"] = files.content(self.model)
        own = {key: value for key, value in checkpoint["state_dict"].items() if not key.startswith("model.")}
        checkpoint["state_dict"] = own | {f"model.networks.{k}": v for k, v in checkpoint["pml_torch"]["state"].items()}


class Draws(Dataset):
    """An endless shuffled stream, in which draw i depends on i and the seed alone."""

    def __init__(self, items: list[Any], seed: int) -> None:
        self.items, self.seed = items, seed

    def example(self, item: Any, random: np.random.Generator) -> Any:
        raise NotImplementedError

    def __getitem__(self, draw: int) -> tuple[int, Any]:
        lap, place = divmod(draw, len(self.items))
        random = np.random.default_rng([self.seed, 1, draw])
        item = self.items[_shuffle(self.seed, lap, len(self.items))[place]]
        return int(random.integers(2**31)), self.example(item, random)


@lru_cache(maxsize=2)
def _shuffle(seed: int, lap: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(count)


class GradientStage(Stage):
    """AdamW on the mean `loss` of `batch` draws a step, which the processes share among them."""

    def __init__(self, model: Proposer, head: nn.Module, draws: Draws, settings: Mapping[str, Any]) -> None:
        super().__init__(model, head, settings)
        self.draws = draws
        self.epoch_steps = min(STEPS_PER_EPOCH, settings["steps"])
        self.epochs = -(-settings["steps"] // self.epoch_steps)

    def loss(self, example: Any) -> Tensor:
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        processes = self.trainer.world_size
        share = -(-self.settings["batch"] // processes)
        span = self.epoch_steps * share * processes
        mine = range(self.current_epoch * span + self.global_rank, (self.current_epoch + 1) * span, processes)
        return DataLoader(self.draws, share, sampler=mine, collate_fn=list, num_workers=self.settings["loaders"])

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
        optimizer = torch.optim.AdamW(
            self.trained, self.settings["rate"], weight_decay=self.settings["decay"], fused=True
        )
        total = self.epochs * self.epoch_steps
        warm_up = max(1, total // 20)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / warm_up, 1 - step / total)
        )
        return [optimizer], [schedule]
