"""`pml train`: Hydra overrides to a training run."""

import argparse
from pathlib import Path

import yaml

from pml_torch.learning.composition import composed, saved


def run(arguments: argparse.Namespace) -> int:
    resume = [text.removeprefix("resume=") for text in arguments.overrides if text.startswith("resume=")]
    overrides = [text for text in arguments.overrides if not text.startswith("resume=")]
    settings = saved(Path(resume[-1]).expanduser(), overrides) if resume else composed(overrides)
    if arguments.show:
        print(yaml.safe_dump(settings.plain(), sort_keys=False), end="")
        return 0
    from pml_torch.learning.run import train  # slow to import, so only once the settings are known to be good

    train(settings, resumed=bool(resume))
    return 0
