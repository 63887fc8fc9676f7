"""`pml train`: Hydra overrides to a training run."""

import argparse
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pml_torch.data.coco import find_annotations
from pml_torch.errors import InputError
from pml_torch.learning.settings import SETTINGS_FILE, check, leaves
from pml_torch.runtime.files import shipped


def run(arguments: argparse.Namespace) -> int:
    resume = next((text.removeprefix("resume=") for text in arguments.overrides if text.startswith("resume=")), None)
    try:
        settings = _saved(Path(resume).expanduser(), arguments.overrides) if resume else _composed(arguments.overrides)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        options = lines[2 : lines.index("Config search path:")] if "Config search path:" in lines else []
        raise InputError(
            f"bad setting: {lines[0]}" + (f"; choose from {', '.join(options)}" if options else "")
        ) from error
    check(settings)
    if arguments.show:
        print(yaml.safe_dump(settings, sort_keys=False), end="")
        return 0
    from pml_torch.learning.run import train  # slow to import, so only once the settings are known to be good

    train(settings, resumed=bool(resume))
    return 0


def _composed(overrides: list[str]) -> Any:
    overrides = list(map(_quote_path, overrides))
    with initialize_config_dir(str(shipped("configs").resolve()), version_base="1.3"):
        settings = compose("train", overrides)
        if _is_users_own(settings.data):
            settings = compose("train", ["recipe=finetune", *overrides])
        return OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)


def _is_users_own(data: Any) -> bool:
    if data.kind != "coco":
        return data.kind == "folder"
    root = Path(str(data.root)).expanduser()
    annotations = root if root.is_file() else find_annotations(root, "train", data.year)
    return annotations is not None and annotations.stem not in ("instances_train2014", "instances_train2017")


def _quote_path(override: str) -> str:
    """Paths hold characters, such as brackets and accents, that Hydra's grammar takes only in quotes."""
    key, _, value = override.partition("=")
    if (
        key in ("out", "init", "cache", "backbone_dir", "data.root", "data.images")
        and value[:1] not in "'\""
        and value != "null"
    ):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return override


def _saved(run_folder: Path, overrides: list[str]) -> Any:
    if not (run_folder / SETTINGS_FILE).is_file():
        raise InputError(f"{run_folder} holds no run to resume: it has no {SETTINGS_FILE}")
    changes = [text for text in overrides if not text.startswith("resume=")]
    for text in changes:
        if not text.startswith("trainer."):
            raise InputError(f"a resumed run keeps its settings: only trainer.* can change, not {text}")
    try:
        with (run_folder / SETTINGS_FILE).open("rb") as file:
            content = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise InputError(f"bad YAML: {error}") from error
    content = content if isinstance(content, dict) else {}
    present = {name for name, _ in leaves(content)}
    for name, _ in leaves(_composed(["~model.hierarchy", "~data.download"])):
        if name not in present:
            raise InputError(f"{run_folder / SETTINGS_FILE} lacks the setting {name}")
    saved = OmegaConf.create(content | {"out": str(run_folder)})
    OmegaConf.set_struct(saved, True)
    return OmegaConf.to_container(OmegaConf.merge(saved, OmegaConf.from_dotlist(changes)))
