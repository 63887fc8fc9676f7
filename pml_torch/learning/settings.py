"""Checks on a run's settings, made before any work."""

from collections.abc import Iterator
from typing import Any

from pml_torch.errors import InputError

SETTINGS_FILE = "config.yaml"

# By the last part of a setting's name: its type, and its least and greatest value.
LIMITS: dict[tuple[str, ...], tuple[type, float, float]] = {
    ("devices", "num_nodes", "batch", "tiles", "train_images", "samples", "rerank_pairs"): (int, 1, 1e9),
    ("steps", "rounds", "loaders", "seed", "val_images", "mixture_components", "seed_count", "rerank_from"): (
        int,
        0,
        2**32,
    ),
    ("min_side", "max_side"): (int, 32, 4096),
    ("rate", "C", "superpixel_area", "tolerance"): (float, 1e-12, 1e30),
    ("decay", "area_step"): (float, 0, 100),
    ("held_out", "cluster_overlap", "superpixel_level"): (float, 0, 1),
}
MAY_BE_NULL = ("seed_count", "superpixel_level", "val_images")


def check(settings: dict[str, Any]) -> None:
    for name, value in leaves(settings):
        leaf = name.rpartition(".")[2]
        for kind, least, most in (limit for names, limit in LIMITS.items() if leaf in names):
            is_number = isinstance(value, kind | int) and not isinstance(value, bool)
            if not (is_number and least <= value <= most) and not (value is None and leaf in MAY_BE_NULL):
                wanted = "a whole number" if kind is int else "a number"
                raise InputError(f"{name} must be {wanted} from {least:,.10g} to {most:,.10g}, not {value!r}")
        if leaf == "scales" and not (
            isinstance(value, list) and value and all(isinstance(s, int | float) and s for s in value)
        ):
            raise InputError(f"{name} must be a list of numbers other than 0, not {value!r}")
    if settings["learner"]["method"] not in ("alternation", "joint"):
        raise InputError(f"learner.method must be alternation or joint, not {settings['learner']['method']!r}")


def leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
