"""The light ranker: it predicts a mask's IoU with the object that it fits best, and the recall that it earns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pml_torch.inference.candidates import boundary_sums, mask_boxes
from pml_torch.modeling.region_network import mlp
from pml_torch.runtime import host
from pml_torch.structures.graph import RegionGraph
from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds

POOLED = 24
MEASURES = 26


class LearnedRanker(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, POOLED)
        self.network = mlp(MEASURES + 2 * POOLED, 128, 64, 2)

    def forward(self, features: Tensor, shares: Tensor, measures: Tensor) -> Tensor:
        """Logits [..., C, 2] of the recall and the IoU, from `features` [..., n, D] and what `describe` returns."""
        kept = F.dropout(features.new_ones(features.shape[-1]), 0.5, self.training)
        projected = F.linear(features, self.project.weight * kept, self.project.bias).tanh()
        mean, square = (shares @ torch.cat([projected, projected.square()], -1)).chunk(2, -1)
        pooled = torch.cat([mean, 2 * (square - mean.square()).clamp_min(1e-4).sqrt()], -1)
        return self.network(torch.cat([measures, F.dropout(pooled, 0.2, self.training)], -1))


def area_shares(members: Tensor, area: Tensor) -> tuple[Tensor, Tensor]:
    """Each superpixel's share of each mask [..., C, n], and the masks' areas [..., C]."""
    shares = members.view(torch.uint8).float().mul_(area[..., None, :])
    total = shares.sum(-1)
    return shares.div_(total[..., None]), total


def describe(scene: Scene, seeds: Seeds, masks: list[Tensor], workers: int | None = None) -> tuple[Tensor, Tensor]:
    """`area_shares` [images, C, n], and measures [images, C, MEASURES] of shape, outline and agreement with the seeds.

    `masks` holds each image's memberships, on the CPU. The rows past an image's own count are padding, and not finite.
    """
    graph, encoding = scene.graph, scene.encoding
    apart = scene.ucm if encoding is None else torch.sigmoid(-encoding.affinity)
    on_edges = torch.stack([torch.ones_like(apart), *graph.strength.T, scene.ucm.sqrt(), apart, apart.sqrt()], 1)
    on_edges = on_edges * graph.length[:, None]

    def trace(part: RegionGraph, members: Tensor, on_edges: Tensor, workers: int | None) -> Tensor:
        return torch.cat([boundary_sums(members, part, on_edges, workers), mask_boxes(members, part.boxes)], 1)

    traces = host.map_images(trace, graph.parts, masks, graph.split_pairs(on_edges), workers=workers)
    members, traced = (host.to_device(pad_sequence(rows, batch_first=True), apart.device) for rows in (masks, traces))
    outline, (left, top, right, bottom) = traced.permute(2, 0, 1).split([6, 4])  # measures come first from here on
    shares, area = area_shares(members, graph.tables(graph.area))

    around = on_edges.new_zeros(len(graph), 6).index_add_(0, graph.edges.flatten(), on_edges.repeat_interleave(2, 0))
    averaged = [torch.cat([graph.border[:, None], torch.ones_like(around[:, :1]), around], 1) / graph.area[:, None]]
    if encoding is not None:
        averaged += [torch.stack([encoding.objectness / 3, 3 * encoding.objectness.sigmoid(), encoding.share + 2], 1)]
    means = (shares @ graph.tables(torch.cat(averaged, 1))).permute(2, 0, 1)
    frame, parts, inner = means[0] * area, means[1] * area, (means[2:8] * area - outline).clamp_min(0)
    perimeter = outline[0] + frame
    columns = [
        area.log() / 2 - 4,
        (area / (graph.size[0] * graph.size[1])).sqrt() * 2,
        ((right - left) / (bottom - top)).log(),
        3 * area / ((right - left) * (bottom - top)) - 1.5,
        (perimeter / area.sqrt()).log() * 2 - 3.5,
        (perimeter / (right - left + bottom - top)).log() * 3 - 2.5,
        4 * frame / perimeter,
        parts.log() / 2 - 1,
        *(4 * outline[1:] / (outline[0] + 1e-3) - 2),
        *(4 * inner[k] / (inner[0] + 1) for k in (1, 2, 4)),
    ]
    if seeds.belief is not None:
        columns += [
            *means[8:],
            *_agreement(scene, seeds, graph.by_image(seeds.belief.sigmoid()), members, shares, area),
        ]
    return shares, F.pad(torch.stack(columns, 2), (0, MEASURES - len(columns)))


def _agreement(
    scene: Scene, seeds: Seeds, belief: Tensor, members: Tensor, shares: Tensor, area: Tensor
) -> list[Tensor]:
    """How each mask matches the soft masks `belief` [images, S, n]: the nearest one, and those of the seeds on it."""
    own_area = scene.graph.tables(scene.graph.area)[:, None]
    precision, believed = shares @ belief.mT, (belief * own_area).sum(2)
    shared = precision * area[..., None]
    iou = shared.div_(area[..., None] + believed[:, None] - shared)
    best, nearest = iou.max(2)
    certainty = (belief.square() * own_area).sum(2) / (believed + 1e-6)
    on_mask = members.gather(2, seeds.anchor(scene).argmax(2)[:, None].expand_as(iou)).view(torch.uint8).float()
    votes = on_mask.sum(2)
    return [
        6 * best - 3,
        4 * precision.gather(2, nearest[..., None])[..., 0] - 2,
        (area / (believed.gather(1, nearest) + 1)).log().clamp(-2, 2) * 2,
        6 * certainty.gather(1, nearest) - 4,
        4 * on_mask.mul_(iou).sum(2) / votes.clamp_min(1) - 2,
        votes.log1p() - 1,
        iou.gt_(0.5).sum(2).log1p() - 1,
    ]
