"""The learned cues: which superpixels are on objects, which neighbours share one, and which share a seed's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.regions import geodesics
from pml_torch.regions.histograms import intersection
from pml_torch.structures.scene import Encoding, Scene
from pml_torch.structures.seeds import Seeds, crossing_cost

WIDTH = 96
KEYS, KEY_WIDTH = 8, 16
PAIR_WIDTH = 32
SHAPE_FEATURES, EDGE_FEATURES, PROMPT_FEATURES = 9, 9, 8
CPU_PAIRS = 40_000  # seed-superpixel pairs at a time, which keeps their activations in the cache


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class RegionNetwork(nn.Module):
    def __init__(self, channels: int, deepest: int) -> None:
        """`Scene.features` has `channels` channels, and the last `deepest` are the backbone's deepest."""
        super().__init__()
        self.deepest = deepest
        self.project = nn.Linear(channels, WIDTH)
        self.shape = mlp(SHAPE_FEATURES, WIDTH, WIDTH)
        self.gates = mlp(EDGE_FEATURES, 32, 2)
        self.updates = nn.ModuleList(mlp(2 * WIDTH, WIDTH, WIDTH) for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH)
        self.pair = nn.Linear(WIDTH, 32)
        self.affinity = mlp(2 * 32 + EDGE_FEATURES, 48, 1)
        self.objectness = mlp(WIDTH, 48, 2)
        self.passes = nn.ModuleList(_Pass() for _ in range(3))

    def encode(self, scene: Scene) -> Encoding:
        graph = scene.graph
        direction = F.normalize(scene.features[:, -self.deepest :], dim=1)
        on_edges = _edge_features(scene, direction)
        # Whole channels are dropped: neighbours would make up for noise that differs between them.
        kept = F.dropout(torch.ones_like(scene.features[0]), 0.25, self.training)
        state = F.linear(scene.features, self.project.weight * kept, self.project.bias) + self.shape(
            _shape_features(scene)
        )
        for update, gate in zip(self.updates, self.gates(on_edges).sigmoid().T):
            own = F.layer_norm(state, (WIDTH,))
            state = state + update(torch.cat([own, graph.neighbour_mean(own, gate * graph.length)], 1))
        embedding = self.norm(state)
        p, q = (self.pair(embedding).index_select(0, end) for end in graph.edges.T)
        affinity = self.affinity(torch.cat([(p - q).abs(), p * q, on_edges], 1))[:, 0]
        return Encoding(embedding, direction, affinity, *self.objectness(embedding).T)

    def forward(self, scene: Scene, seeds: Seeds, workers: int | None = None) -> Tensor:
        """The logits [passes, S, n] of "same object as the seed". Each pass refines the one before."""
        graph, anchor = scene.graph, seeds.anchor(scene)
        prompt, belief = _prompt_features(scene, seeds, anchor, workers), anchor
        if seeds.prompted:
            belief = torch.where(seeds.has_box[:, None], graph.by_image(seeds.inside_box(scene)), anchor)
        origin = torch.cat([anchor @ graph.tables(scene.learned.embedding), _moments(scene, belief)[2].log() / 3], 2)
        logits = [torch.zeros_like(belief)]
        for refine in self.passes:
            logits.append(refine(scene, prompt, origin, belief, logits[-1]))
            belief = logits[-1].detach().sigmoid()
        return torch.stack([graph.joined(own) for own in logits[1:]])


class _Pass(nn.Module):
    """Describe the current guess at the object, then judge every superpixel against that description."""

    def __init__(self) -> None:
        super().__init__()
        self.query = mlp(2 * WIDTH + 5, 128, KEYS * KEY_WIDTH + PAIR_WIDTH + 2)
        self.key = nn.Linear(WIDTH, KEYS * KEY_WIDTH + PAIR_WIDTH)
        self.first = nn.Linear(KEYS + PROMPT_FEATURES + 7, PAIR_WIDTH, bias=False)
        self.second = nn.Linear(PAIR_WIDTH, PAIR_WIDTH // 2)
        self.third = nn.Linear(PAIR_WIDTH // 2, 1)

    def forward(self, scene: Scene, prompt: Tensor, origin: Tensor, belief: Tensor, logits: Tensor) -> Tensor:
        """`belief`, `logits` and the result are [images, S, n], where n counts one image's superpixels."""
        graph, (images, count, n) = scene.graph, belief.shape
        embedding, area = graph.tables(scene.learned.embedding), graph.tables(graph.area[:, None])
        share, centre, spread = _moments(scene, belief)
        summary = torch.cat([origin, share @ embedding, spread.log() / 3, (belief @ area).log1p() / 4 - 2], 2)
        queries, seed_term, stretch = self.query(summary).split([KEYS * KEY_WIDTH, PAIR_WIDTH, 2], 2)
        keys, own_term = self.key(embedding).permute(2, 0, 1).contiguous().split([KEYS * KEY_WIDTH, PAIR_WIDTH])
        queries = queries.unflatten(2, (KEYS, KEY_WIDTH)).permute(2, 0, 1, 3) / 4
        keys = keys.unflatten(0, (KEYS, KEY_WIDTH)).transpose(1, 2)
        # From here on, features come first: [features, images, S, n].
        scale = spread * (2 * stretch.tanh()).exp()
        centre, scale, seed_term = (values.permute(2, 0, 1)[..., None] for values in (centre, scale, seed_term))
        places = graph.centre.T.contiguous().view(2, images, 1, n)
        closeness = graph.length * scene.learned.affinity.detach().sigmoid()
        around = graph.by_image(graph.neighbour_mean(graph.joined(belief).T, closeness).T)
        guess = torch.stack([belief, around, logits / 6])

        step = max(1, CPU_PAIRS // len(graph)) if belief.is_cpu else count
        changes = []
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            offset = (places - centre[:, :, rows]) / scale[:, :, rows]
            radius = offset.square().sum(0, keepdim=True)
            place = [(offset.abs() + 1).log_(), offset[1:].clamp(-3, 3) / 3, (radius + 1).log_() / 2]
            pairs = torch.cat([queries[:, :, rows] @ keys, prompt[:, :, rows], *place, guess[:, :, rows]])
            hidden = (own_term[:, :, None] + seed_term[:, :, rows].contiguous()).view(PAIR_WIDTH, -1)
            hidden = hidden.addmm_(self.first.weight, pairs.flatten(1)).relu_()
            hidden = torch.addmm(self.second.bias[:, None], self.second.weight, hidden).relu_()
            changes.append((self.third.weight @ hidden + self.third.bias).view(images, -1, n))
        return logits + 4 * torch.cat(changes, 1)


def _moments(scene: Scene, belief: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of soft masks [images, S, n]: each superpixel's share of their area, and their centre and spread in x and y."""
    graph = scene.graph
    share = belief * graph.tables(graph.area)[:, None] + 1e-9
    share = share / share.sum(2, keepdim=True)
    second = graph.centre.square() + (graph.boxes[:, 2:] - graph.boxes[:, :2]).square() / 12
    centre, second = (share @ graph.tables(torch.cat([graph.centre, second], 1))).chunk(2, 2)
    return share, centre, (second - centre.square()).clamp_min(1).sqrt()


def _shape_features(scene: Scene) -> Tensor:
    graph = scene.graph
    sides = (graph.boxes[:, 2:] - graph.boxes[:, :2]).log() - 2.5
    outline = graph.length.repeat_interleave(2)[:, None] * F.pad(graph.strength, (1, 0), value=1).repeat_interleave(
        2, 0
    )
    sums = outline.new_zeros(len(graph), 3).index_add_(0, graph.edges.flatten(), outline)
    columns = [graph.area.log()[:, None] / 2 - 2, sides, (graph.border > 0)[:, None], scene.colour / 50]
    return torch.cat([*columns, 3 * sums[:, 1:] / (sums[:, :1] + 1)], 1)


def _edge_features(scene: Scene, direction: Tensor) -> Tensor:
    graph = scene.graph
    p, q = graph.edges.T
    columns = [
        *(3 * graph.strength.sqrt().T),
        3 * scene.ucm.sqrt(),
        graph.length.log() - 2,
        torch.minimum(graph.area[p], graph.area[q]).log() / 2 - 2,
        intersection(scene.colour_histogram, graph.edges),
        intersection(scene.texture_histogram, graph.edges),
        (scene.colour[p] - scene.colour[q]).norm(dim=1).log1p() - 2,
        3 * (direction.index_select(0, p) - direction.index_select(0, q)).norm(dim=1),
    ]
    return torch.stack(columns, 1)


def _prompt_features(scene: Scene, seeds: Seeds, anchor: Tensor, workers: int | None) -> Tensor:
    """[PROMPT_FEATURES, images, S, n]: how each superpixel stands to each seed's points and box."""
    graph, cost = scene.graph, crossing_cost(scene)
    direction, colour = graph.tables(scene.learned.direction), graph.tables(scene.colour)

    def likeness(weights: Tensor) -> Tensor:
        return 3 * F.normalize(weights @ direction, dim=2) @ direction.mT

    features = anchor.new_zeros(PROMPT_FEATURES, *anchor.shape)
    distance, dearest = map(graph.by_image, geodesics.distances(graph, cost, seeds.positive, workers))
    features[0], features[1] = 2 * (-distance).exp(), 2 * (1 - dearest)
    features[2] = likeness(anchor) - 1
    features[3] = torch.cdist(anchor @ colour, colour).log1p() - 3
    if seeds.prompted:
        features[4] = (2 * seeds.inside_box(scene) - 1) * 2 * seeds.has_box[:, None]
        features[5] = (1 - seeds.box_radius(scene)) * 2 * seeds.has_box[:, None]
        away = geodesics.distances(graph, cost, seeds.negative, workers)[0]
        features[6] = 3 * ((-2 * away).exp() * seeds.negative.any(1, keepdim=True))
        features[7] = likeness(seeds.negative.float()[None])
    return features
