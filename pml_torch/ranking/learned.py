"""The light ranker: it predicts a mask's IoU with the object that it fits best, and the recall that it earns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.candidates import boundary_sums, mask_boxes
from pml_torch.region_network import mlp
from pml_torch.scene import Scene
from pml_torch.seeds import Seeds

POOLED = 24
MEASURES = 26


class LearnedRanker(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, POOLED)
        self.network = mlp(MEASURES + 2 * POOLED, 128, 64, 2)

    def forward(self, features: Tensor, shares: Tensor, measures: Tensor) -> Tensor:
        """Logits [C, 2] of the recall and the IoU, from superpixel `features` [n, D] and what `describe` returns."""
        kept = F.dropout(torch.ones_like(features[0]), 0.5, self.training)
        projected = F.linear(features, self.project.weight * kept, self.project.bias).tanh()
        mean, square = (shares @ torch.cat([projected, projected.square()], 1)).chunk(2, 1)
        pooled = torch.cat([mean, 2 * (square - mean.square()).clamp_min(1e-4).sqrt()], 1)
        return self.network(torch.cat([measures, F.dropout(pooled, 0.2, self.training)], 1))


def area_shares(members: Tensor, area: Tensor) -> tuple[Tensor, Tensor]:
    """Each superpixel's share of each mask [C, n], and the masks' areas [C]."""
    shares = members.view(torch.uint8).float().mul_(area)
    total = shares.sum(1)
    return shares.div_(total[:, None]), total


def describe(scene: Scene, seeds: Seeds, members: Tensor, workers: int | None = None) -> tuple[Tensor, Tensor]:
    """`area_shares` [C, n], and measures [C, MEASURES] of shape, outline and agreement with the seeds."""
    graph, encoding = scene.graph, scene.encoding
    height, width = graph.labels.shape
    shares, area = area_shares(members, graph.area)
    apart = scene.ucm if encoding is None else torch.sigmoid(-encoding.affinity)
    on_edges = torch.stack([torch.ones_like(apart), *graph.strength.T, scene.ucm.sqrt(), apart, apart.sqrt()], 1)
    on_edges = on_edges * graph.length[:, None]
    outline = boundary_sums(members, graph, on_edges, workers)

    around = on_edges.new_zeros(len(graph), 6).index_add_(0, graph.edges.flatten(), on_edges.repeat_interleave(2, 0))
    extensive = torch.cat([graph.border[:, None], torch.ones_like(around[:, :1]), around], 1)
    sums = shares @ (extensive / graph.area[:, None]) * area[:, None]
    frame, parts, inner = sums[:, 0], sums[:, 1], (sums[:, 2:] - outline).clamp_min(0)
    perimeter = outline[:, 0] + frame

    left, top, right, bottom = mask_boxes(members, graph.boxes).T
    columns = [
        area.log() / 2 - 4,
        (area / (height * width)).sqrt() * 2,
        ((right - left) / (bottom - top)).log(),
        3 * area / ((right - left) * (bottom - top)) - 1.5,
        (perimeter / area.sqrt()).log() * 2 - 3.5,
        (perimeter / (right - left + bottom - top)).log() * 3 - 2.5,
        4 * frame / perimeter,
        parts.log() / 2 - 1,
        *(4 * outline[:, 1:] / (outline[:, :1] + 1e-3) - 2).T,
        *(4 * inner[:, [1, 2, 4]] / (inner[:, :1] + 1)).T,
    ]
    if encoding is not None and seeds.belief is not None:
        means = shares @ torch.stack(
            [encoding.objectness / 3, 3 * encoding.objectness.sigmoid(), encoding.share + 2], 1
        )
        columns += [*means.T, *_agreement(scene, seeds, seeds.belief.sigmoid(), members, shares, area)]
    return shares, F.pad(torch.stack(columns, 1), (0, MEASURES - len(columns)))


def _agreement(
    scene: Scene, seeds: Seeds, belief: Tensor, members: Tensor, shares: Tensor, area: Tensor
) -> list[Tensor]:
    """How each mask matches the soft masks `belief` [S, n]: the nearest one, and those of the seeds on it."""
    own_area = scene.graph.area
    precision, believed = shares @ belief.T, belief @ own_area
    shared = precision * area[:, None]
    iou = shared / (area[:, None] + believed - shared)
    best, nearest = iou.max(1)
    certainty = (belief.square() @ own_area) / (believed + 1e-6)
    on_mask = members[:, seeds.anchor(scene).argmax(1)]
    votes = on_mask.sum(1)
    return [
        6 * best - 3,
        4 * precision.gather(1, nearest[:, None])[:, 0] - 2,
        (area / (believed[nearest] + 1)).log().clamp(-2, 2) * 2,
        6 * certainty[nearest] - 4,
        4 * (iou * on_mask).sum(1) / votes.clamp_min(1) - 2,
        votes.log1p() - 1,
        (iou > 0.5).sum(1).log1p() - 1,
    ]
