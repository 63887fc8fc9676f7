"""Where settings come from: the files in `configs/` with Hydra's overrides, or an earlier run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pml_torch.config import ModelConfig
from pml_torch.errors import InputError
from pml_torch.learning.settings import Settings, model_names
from pml_torch.runtime.files import shipped

SETTINGS_FILE = "config.yaml"
MOVABLE = ("cache", "backbone_dir", "data.root", "data.images", "data.taught")  # a resumed run may find these elsewhere
TEXTS = (*MOVABLE, "out", "init", "channels")


def composed(overrides: list[str]) -> Settings:
    """The settings of a new run. On a user's own data alone, it fine-tunes."""
    overrides = [_continuing(_quoted(override)) for override in overrides]
    settings = Settings.of(_compose(overrides))
    if any(part.is_public() for part in settings.data.parts()):
        return settings
    return Settings.of(_compose(["recipe=finetune", *overrides]))


def saved(run: Path, overrides: list[str]) -> Settings:
    """The settings of a run to resume. Those that it predates take their defaults."""
    path = run / SETTINGS_FILE
    if not path.is_file():
        raise InputError(f"{run} holds no run to resume: it has no {SETTINGS_FILE}")
    for override in overrides:
        if not override.startswith("trainer.") and override.partition("=")[0] not in MOVABLE:
            raise InputError(
                f"a resumed run keeps its settings: only trainer.*, {', '.join(MOVABLE)} can change, not {override}"
            )
    try:
        values, added = _completed(path)
        settings = Settings.of(values, _first_directory(run, values["out"]))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if added:
        print(f"{path} does not set {', '.join(added)}: taking the defaults.", file=sys.stderr)
    with _one_line():
        changes = OmegaConf.from_dotlist(list(map(_quoted, overrides)))
        return Settings.of(OmegaConf.to_container(OmegaConf.merge(settings.plain(), changes, {"out": str(run)})))


def _completed(path: Path) -> tuple[Any, list[str]]:
    """A file's values with the defaults of those that it lacks, and the names of the latter."""
    with _one_line(), path.open("rb") as file:
        content = OmegaConf.load(file)
        values = OmegaConf.to_container(content)
    for name in ("data", "model"):
        if not isinstance(values, dict) or not isinstance(values.get(name), dict):
            raise InputError(f"it lacks the setting {name}")
    defaults = _compose([])
    del defaults["data"]
    # `ModelConfig`'s own defaults leave an older model as it was, which those of the newest model may not.
    defaults["model"] = {f.name: defaults["model"][f.name] for f in fields(ModelConfig) if f.default is MISSING}
    added: list[str] = []

    def fill(own: Any, default: dict[str, Any], prefix: str) -> None:
        for key, value in default.items():
            if key not in own:
                own[key] = value
                added.extend([prefix + key] * (value is not None))
            elif isinstance(value, dict) and isinstance(own[key], dict):
                fill(own[key], value, f"{prefix}{key}.")

    fill(values, defaults, "")
    return values, added


def _first_directory(run: Path, out: Any) -> Path | None:
    """Where a run that saved relative paths was started: its folder, less its `out`."""
    parts, run = Path(str(out)).parts, run.absolute()
    return (
        run.parents[len(parts) - 1] if 0 < len(parts) < len(run.parts) and run.parts[-len(parts) :] == parts else None
    )


def _compose(overrides: list[str]) -> Any:
    with _one_line(), initialize_config_dir(str(shipped("configs").resolve()), version_base="1.3"):
        config: DictConfig = compose("train", overrides)
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _quoted(override: str) -> str:
    """Paths and lists hold characters, such as brackets, commas and accents, that Hydra takes only in quotes."""
    key, _, value = override.partition("=")
    if key in TEXTS and value[:1] not in "'\"" and value != "null":
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return override


def _continuing(override: str) -> str:
    """`model=PATH` as a last config, which holds that model's fields and starts from its weights."""
    key, _, value = override.partition("=")
    names = model_names()
    if key != "model" or (value := value.strip("'\"")) in names:
        return override
    path = Path(value).expanduser().absolute()
    if not value or not path.exists():
        raise InputError(f"no model {value!r}: give a model file, a run's folder, or one of {', '.join(names)}")
    from pml_torch import checkpoint  # slow to import

    model = asdict(ModelConfig(**checkpoint.read(path)["config"]))
    if model["hierarchy"] is None:  # full segmentations can still train one
        del model["hierarchy"]
    node = {"shipped": str(path), "init": str(path), "adapt": False, "model": model}
    ConfigStore.instance().store("model", node, group="continued", package="_global_")
    return "+continued=model"


@contextmanager
def _one_line() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(f"bad YAML: {error}") from error
    except (HydraException, OmegaConfBaseException) as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        options = lines[2 : lines.index("Config search path:")] if "Config search path:" in lines else []
        choice = f"; choose from {', '.join(options)}" if options else ""
        raise InputError(f"bad setting: {lines[0]}{choice}") from error
