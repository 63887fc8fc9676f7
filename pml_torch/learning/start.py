"""The model that a run starts with."""

from dataclasses import asdict, replace
from typing import Any

import torch

from pml_torch import checkpoint
from pml_torch.config import ModelConfig
from pml_torch.energy.energy import import_cues
from pml_torch.errors import InputError
from pml_torch.learning.settings import Settings
from pml_torch.proposer import Proposer


class Start:
    """The settings' model, with whatever weights of `init` it has a place for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        names, self.custom_cues = import_cues(settings.model.cues)
        config = replace(ModelConfig(**asdict(settings.model)), cues=names)
        selection, self.state = settings.selection, dict[str, torch.Tensor]()
        self.has_hierarchy = False  # one that is trained, and on the edges that the run starts with
        if settings.init:
            content = checkpoint.read(settings.init)
            earlier = ModelConfig(**content["config"])
            if (earlier.backbones, earlier.heads) != (config.backbones, config.heads):
                raise InputError(
                    f"init={settings.init} has other backbones or heads: give it as model= instead, or init=null"
                )
            selection = selection.over(earlier.selection)
            self.has_hierarchy = bool(config.hierarchy) and earlier.hierarchy == config.hierarchy
            known = checkpoint.cue_weights(content)
            weights = torch.tensor([known.get(name, 0.0) for name in names])
            self.state = content["state"] | {"energy.weights": weights}
            if (earlier.hierarchy or {}).get("classifier") != (config.hierarchy or {}).get("classifier"):
                self.state = {k: v for k, v in self.state.items() if not k.startswith("segmenter.classifier.")}
        channels = list(selection.channels) if selection.channels else None
        self.config = replace(config, channels=channels, plane=selection.plane, project=selection.project)

    def model(self, **changes: Any) -> Proposer:
        """`changes` are to its config."""
        torch.manual_seed(self.settings.seed)
        model = Proposer(replace(self.config, **changes), self.settings.backbone_dir, self.custom_cues)
        model.networks.load_state_dict(self.state, strict=False)
        return model
