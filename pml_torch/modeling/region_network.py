"""The learned cues: which superpixels are on objects, which neighbours share one, and which share a seed's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pml_torch.modeling.layers import Projection, mlp
from pml_torch.modeling.region_pass import Guess, Pass, Superpixels
from pml_torch.regions.adjacency import Adjacency

WIDTH = 96
SHAPE_FEATURES, PAIR_FEATURES = 9, 9


class Encoding(NamedTuple):
    """The region network's reading of n superpixels and their m pairs."""

    embedding: Tensor  # [n, d]
    affinity: Tensor  # [m], the logit of "same object"
    objectness: Tensor  # [n], the logit of "on an object"
    share: Tensor  # [n], the logit of √(superpixel's area / its object's area)


class RegionNetwork(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = Projection(channels, WIDTH, 0.25)
        self.shape = mlp(SHAPE_FEATURES, WIDTH, WIDTH)
        self.gates = mlp(PAIR_FEATURES, 32, 2)
        self.updates = nn.ModuleList(mlp(2 * WIDTH, WIDTH, WIDTH) for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH)
        self.pair = nn.Linear(WIDTH, 32)
        self.affinity = mlp(2 * 32 + PAIR_FEATURES, 48, 1)
        self.objectness = mlp(WIDTH, 48, 2)
        self.passes = nn.ModuleList(Pass(WIDTH) for _ in range(3))

    def encode(self, features: Tensor, shapes: Tensor, pairs: Tensor, length: Tensor, adjacency: Adjacency) -> Encoding:
        """From `features` [n, D], `shapes` [n, SHAPE_FEATURES], `pairs` [m, PAIR_FEATURES] and their `length` [m]."""
        state = self.project(features) + self.shape(shapes)
        for update, gate in zip(self.updates, self.gates(pairs).sigmoid().T):
            own = F.layer_norm(state, state.shape[1:])
            state = state + update(torch.cat([own, adjacency.neighbour_mean(own, gate * length)], 1))
        embedding = self.norm(state)
        p, q = (self.pair(embedding).index_select(0, end) for end in adjacency.edges.T)
        affinity = self.affinity(torch.cat([(p - q).abs(), p * q, pairs], 1))[:, 0]
        return Encoding(embedding, affinity, *self.objectness(embedding).T)

    def forward(self, superpixels: Superpixels, prompt: Tensor, anchor: Tensor, start: Tensor) -> Tensor:
        """The logits [passes, B, S, n] of "same object as the seed", for S seeds on each of B images.

        `prompt` [PROMPT_FEATURES, B, S, n] relates each superpixel to each seed. The rows of `anchor` [B, S, n] sum to
        1 and say where each seed is. `start` [B, S, n] is a first guess at its object, which each pass refines.
        """
        guess = Guess.of(superpixels, start, torch.zeros_like(start))
        origin = torch.cat([anchor @ superpixels.embedding, guess.log_spread], 2)
        logits = [self.passes[0](superpixels, prompt, origin, guess)]
        for refine in list(self.passes)[1:]:
            guess = Guess.of(superpixels, logits[-1].detach().sigmoid(), logits[-1])
            logits.append(refine(superpixels, prompt, origin, guess))
        return torch.stack(logits)
