"""Reading and writing models."""

import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pml_torch.config import ModelConfig
from pml_torch.energy.cue import Cue
from pml_torch.errors import InputError
from pml_torch.modeling.vgg import cpu_notice
from pml_torch.proposer import FORMAT_VERSION, Proposer
from pml_torch.runtime.files import atomic_write, shipped


def load(
    model: str | os.PathLike = "default",
    device: torch.device | str | None = None,
    backbone_dir: str | os.PathLike | None = None,
    cues: Sequence[type[Cue]] = (),
    ranker: str | None = None,
) -> Proposer:
    """A trained model, in evaluation mode.

    Args:
        model: the name of a shipped model, or the path of a `model.pt` or of a Lightning `.ckpt`.
        device: by default CUDA where there is one, and otherwise the CPU.
        backbone_dir: a folder that holds `<backbone name>/model.safetensors`, in place of the model hub.
        cues: the classes of any custom cues that the model was trained with.
        ranker: the name of a ranker to use in place of the model's own.
    """
    target = _device(device)
    content = read(model)
    try:
        with torch.random.fork_rng(devices=[]):  # initial weights must not consume the caller's random numbers
            proposer = Proposer(
                ModelConfig(**content["config"] | ({"ranker": ranker} if ranker else {})), backbone_dir, cues
            )
        state = {key: value for key, value in content["state"].items() if proposer.vgg or not key.startswith("vgg.")}
        if proposer.vgg and "vgg.svm" not in state:  # it scores boxes alone, so one SVM serves every model
            state |= {key: value for key, value in read("paper")["state"].items() if key.startswith("vgg.")}
        if proposer.export()["state"].keys() != state.keys():
            raise KeyError("its tensors are not those that its config needs")
        proposer.load_state_dict(state, strict=False)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{model} is damaged: {str(error).splitlines()[0]}") from error
    if proposer.config.ranker == "vgg" and target.type == "cpu":
        print(cpu_notice(), file=sys.stderr)
    return proposer.to(target).eval().requires_grad_(False)


def locate(model: str | os.PathLike) -> Path:
    names = sorted(path.stem for path in shipped("models").glob("*.pt"))
    if model in names:
        return shipped("models") / f"{model}.pt"
    path = Path(model).expanduser()
    path = path / "model.pt" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"no model {os.fspath(model)!r}: give a model file or one of {', '.join(names)}")
    return path


def read(model: str | os.PathLike) -> dict[str, Any]:
    """A model's plain content. No code in the file is run."""
    path = locate(model)
    with path.open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
            raise InputError(f"{path} is truncated, or is not a pml-torch model") from error
    content = content.get("pml_torch", content) if isinstance(content, dict) else {}
    if content.get("format") != "pml-torch":
        raise InputError(f"{path} is not a pml-torch model")
    if content["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['version']}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade pml-torch"
        )
    return content


def cue_weights(content: dict[str, Any]) -> dict[str, float]:
    """`Proposer.cue_weights`, from what `read` returns."""
    return dict(zip(content["config"]["cues"], content["state"]["energy.weights"].tolist()))


def save(model: Proposer, path: Path) -> None:
    with atomic_write(path) as file:
        torch.save(model.export(), file)


def _device(device: torch.device | str | None) -> torch.device:
    chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise InputError("a GPU was asked for, but PyTorch finds no CUDA device")
    return chosen
