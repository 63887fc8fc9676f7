"""`pml train`: Hydra overrides to a training run."""

import argparse
from functools import partial
from pathlib import Path

import yaml

from pml_torch.learning.composition import composed, saved
from pml_torch.learning.launch import Plan, launch
from pml_torch.learning.settings import Settings
from pml_torch.learning.team import Team


def run(arguments: argparse.Namespace) -> int:
    resume = [text.removeprefix("resume=") for text in arguments.overrides if text.startswith("resume=")]
    overrides = [text for text in arguments.overrides if not text.startswith("resume=")]
    settings = saved(Path(resume[-1]).expanduser(), overrides) if resume else composed(overrides)
    if arguments.show:
        print(yaml.safe_dump(settings.plain(), sort_keys=False), end="")
        return 0
    launch(Plan.of(settings.trainer), partial(_train, settings, bool(resume)))
    return 0


def _train(settings: Settings, resumed: bool, team: Team) -> None:
    from pml_torch.learning.run import train  # slow to import, so only in the processes that train

    train(settings, resumed, team)
