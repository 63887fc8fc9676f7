"""A training run: every stage that a model needs, in order."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Fabric
from lightning.pytorch.loggers import TensorBoardLogger

from pml_torch import checkpoint
from pml_torch.config import ModelConfig
from pml_torch.data import splits
from pml_torch.energy.energy import import_cues
from pml_torch.errors import InputError
from pml_torch.learning import processes
from pml_torch.learning.cache import Cache
from pml_torch.learning.schedule import Schedule
from pml_torch.learning.settings import SETTINGS_FILE
from pml_torch.learning.store import Store
from pml_torch.learning.survey import Survey
from pml_torch.learning.validation import validate
from pml_torch.proposer import Proposer
from pml_torch.runtime.files import atomic_write


def train(settings: dict[str, Any], resumed: bool = False) -> Path:
    """Run what `configs/train.yaml` describes, and return the path of the model."""
    devices = processes.hardware(settings["trainer"])
    fabric = processes.launch(devices)
    say = fabric.print
    if not resumed:
        settings["out"] = str(_on_first(fabric, lambda: _new_folder(settings["out"])))
    out = Path(settings["out"])
    say(f"Training in {out} on {fabric.world_size} {'GPU' if devices['accelerator'] == 'cuda' else 'CPU'} process(es).")

    _on_first(fabric, lambda: splits.fetch(settings["data"]))
    train_samples, val_samples = splits.load(settings["data"])
    survey, val_survey = _on_first(fabric, lambda: (Survey.of(train_samples), Survey.of(val_samples)))
    say(f"train: {survey}\nval: {val_survey}")
    if not survey.usable:
        raise InputError(f"{settings['data']['root']} has no labelled training image")

    original = _build(settings, None)
    model = _build(settings, survey) if settings["adapt"] else original
    if settings["adapt"]:
        say(f"Adapted to the data: {survey.adaptation(original.config)}")
    if fabric.is_global_zero:
        with atomic_write(out / SETTINGS_FILE) as file:
            file.write(yaml.safe_dump(settings, sort_keys=False).encode())
    logger = TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False)
    val_samples = val_samples[: settings["val_images"]]
    if settings["init"] and settings["validate_first"] and val_samples:
        say("Before training:", validate(original, val_samples, fabric, logger, 0)[1])
    del original

    with processes.sharing(fabric.device) as share:
        store = Store(Cache(Path(settings["cache"]).expanduser()), model, fabric, share)
        fit = partial(processes.fit, store=store, devices=devices, out=out, logger=logger)
        Schedule(store, survey.keep(train_samples), settings).run(fit)
    if fabric.is_global_zero:
        checkpoint.save(model, out / "model.pt")
        with atomic_write(out / "images.txt") as file:
            file.write("".join(f"{sample.name}\n" for sample in survey.keep(train_samples)).encode(errors="replace"))
    say("\nCue weights:", ", ".join(f"{name} {weight:.3g}" for name, weight in model.cue_weights.items()))
    figures: dict[str, float] = {}
    if model.config.ranker == "vgg" and fabric.device.type == "cpu":
        say("Validating with the closure ranker: VGG would take minutes an image.")
        model.config.ranker = "closure"
    if val_samples:
        figures, text = validate(model, val_samples, fabric, logger, 1)
        say("After training:", text)
    logger.log_hyperparams(settings, figures, step=1)
    logger.finalize("success")
    say(f"Wrote {out / 'model.pt'}")
    return out / "model.pt"


def _on_first(fabric: Fabric, work: Callable[[], Any]) -> Any:
    """Do `work` in the first process, and hand every process its result or its error."""
    result = None
    if fabric.is_global_zero:
        try:
            result = work()
        except (InputError, OSError) as error:
            result = error
    result = fabric.broadcast(result)
    if isinstance(result, Exception):
        raise result
    return result


def _new_folder(out: str | None) -> Path:
    if out is None:
        folder = next(path for index in itertools.count(1) if not (path := Path("runs", str(index))).exists())
        folder.mkdir(parents=True)  # fails, and so does not share the folder, if another run has just taken it
        return folder
    folder = Path(str(out)).expanduser()
    if any((folder / name).exists() for name in (SETTINGS_FILE, "model.pt", "checkpoints", "images.txt")):
        raise InputError(f"{folder} already holds a run: continue it with resume={folder}, or choose another out=")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _build(settings: dict[str, Any], survey: Survey | None) -> Proposer:
    names, custom = import_cues(settings["model"]["cues"])
    config = ModelConfig(**settings["model"] | {"cues": names})
    torch.manual_seed(settings["seed"])
    model = Proposer(
        replace(config, **survey.adaptation(config)) if survey else config, settings["backbone_dir"], custom
    )
    if settings["init"]:
        start = checkpoint.read(settings["init"])
        if start["config"]["backbones"] != config.backbones:
            raise InputError(f"init={settings['init']} has other backbones: choose its model= too, or init=null")
        known = checkpoint.cue_weights(start)
        weights = torch.tensor([known.get(name, 0.0) for name in names])
        state = start["state"] | {"energy.weights": weights}
        if (start["config"].get("hierarchy") or {}).get("classifier") != (config.hierarchy or {}).get("classifier"):
            state = {key: value for key, value in state.items() if not key.startswith("segmenter.classifier.")}
        model.networks.load_state_dict(state, strict=False)
    return model
