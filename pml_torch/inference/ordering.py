"""The best of an image's joined masks. Each order returns at most `limit` rows, and their falling scores."""

from collections.abc import Callable

from torch import Tensor

from pml_torch.inference.joining import Joined
from pml_torch.ranking.coverage import cover
from pml_torch.structures.masks import LARGEST_SHARE, distinct

Order = Callable[[Joined, int], tuple[Tensor, Tensor]]


def by_coverage(joined: Joined, limit: int) -> tuple[Tensor, Tensor]:
    """By what each mask is expected to add to those before it."""
    groups, largest = [part.members for part in joined.parts], LARGEST_SHARE * joined.labels.numel()
    return cover(groups, joined.parents, joined.area, joined.scores.quality, limit, largest)


def by_quality(joined: Joined, limit: int) -> tuple[Tensor, Tensor]:
    rows = joined.scores.quality.argsort(descending=True, stable=True)
    # Masks that were shrunk to the image's size may have vanished or come to coincide.
    rows = rows[distinct(joined.members(rows), joined.area)[:limit]]
    return rows, joined.scores.quality[rows]
