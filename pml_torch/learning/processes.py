"""Which devices and processes a run uses, and how each stage is fitted on them."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Fabric, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from pml_torch.errors import InputError
from pml_torch.learning.stage import Stage
from pml_torch.learning.store import Store
from pml_torch.runtime.files import atomic_write

MOST_THREADS = 8  # each holds an image's activations


def hardware(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """Lightning's `accelerator`, `devices` and `num_nodes`."""
    accelerator, devices, gpus = trainer["accelerator"], trainer["devices"], torch.cuda.device_count()
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise InputError(f"trainer.accelerator must be auto, cpu or gpu, not {accelerator!r}")
    on_gpu = accelerator in ("gpu", "cuda") or (accelerator == "auto" and gpus > 0)
    if on_gpu and gpus < devices:
        raise InputError(
            f"trainer.devices={devices} needs {devices} GPU(s) and this machine has {gpus}: "
            "ask for fewer, or for CPU processes with trainer.accelerator=cpu"
        )
    return {"accelerator": "cuda" if on_gpu else "cpu", "devices": devices, "num_nodes": trainer["num_nodes"]}


def launch(devices: Mapping[str, Any]) -> Fabric:
    """Start the other processes, each of which reruns the command, and share the cores among them."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    harmless = ("have many workers", "exists and is not empty", "in eval mode at the start", "LeafSpec", "sync_dist")
    warnings.filterwarnings("ignore", f".*({'|'.join(harmless)})")
    threads = int(os.environ.get("OMP_NUM_THREADS", 0)) or max(1, torch.get_num_threads() // devices["devices"])
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    fabric = Fabric(**devices, strategy="ddp" if devices["devices"] * devices["num_nodes"] > 1 else "auto")
    fabric.launch()
    return fabric


@contextmanager
def sharing(device: torch.device) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` for examples. On a CPU each runs on one thread, so that the thread count does not change its rounding."""
    if device.type != "cpu":
        yield map
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(threads, MOST_THREADS), "pml-example") as pool:
            yield pool.map if threads > 1 else map
    finally:
        torch.set_num_threads(threads)


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_write(Path(path)) as file:
            torch.save(checkpoint, file)


class StageProgress(TQDMProgressBar):
    def on_train_epoch_start(self, trainer: Trainer, stage: Any) -> None:  # type: ignore[override]
        super().on_train_epoch_start(trainer, stage)
        self.train_progress_bar.set_description(f"{stage.name} {trainer.current_epoch + 1}/{stage.epochs}")


def fit(stage: Stage, store: Store, devices: Mapping[str, Any], out: Path, logger: TensorBoardLogger) -> None:
    """Train a stage from its latest checkpoint, if it has one."""
    fabric, stage.share = store.fabric, store.share
    latest = out / "checkpoints" / f"{stage.name}.ckpt"
    # The launched processes keep their group; Lightning would otherwise pick a new port and start more.
    cluster = getattr(fabric.strategy, "cluster_environment", None)
    trainer = Trainer(
        **devices,
        strategy=DDPStrategy(cluster_environment=cluster) if fabric.world_size > 1 else "auto",
        max_epochs=stage.epochs,
        logger=logger,
        callbacks=[ModelCheckpoint(latest.parent, latest.stem, enable_version_counter=False), StageProgress(10)],
        plugins=[AtomicCheckpoints()],
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        enable_model_summary=False,
        log_every_n_steps=1,
    )
    trainer.fit(stage.train(), ckpt_path=latest if fabric.broadcast(latest.exists()) else None, weights_only=True)
