"""Ranked, class-agnostic object masks from parametric graph cuts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pml_torch.checkpoint import load
    from pml_torch.cuts.min_loss import parametric_min_loss
    from pml_torch.cuts.solve import parametric_min_cut
    from pml_torch.energy.cue import Cue
    from pml_torch.errors import InputError
    from pml_torch.proposer import Proposer
    from pml_torch.structures.objects import Objects
    from pml_torch.structures.proposals import Proposals

__all__ = ["Cue", "InputError", "Objects", "Proposals", "Proposer", "load", "parametric_min_cut", "parametric_min_loss"]

# Imported on first use, so that `pml --help` does not wait for torch.
_HOMES = {
    "Cue": "energy.cue",
    "InputError": "errors",
    "Objects": "structures.objects",
    "Proposals": "structures.proposals",
    "Proposer": "proposer",
    "load": "checkpoint",
    "parametric_min_cut": "cuts.solve",
    "parametric_min_loss": "cuts.min_loss",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pml_torch' has no attribute {name!r}")
    return getattr(import_module(f"pml_torch.{_HOMES[name]}"), name)
