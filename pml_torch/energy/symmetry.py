"""The symmetry cue (section 3.4 of the paper)."""

import torch
from torch import Tensor

from pml_torch.energy.chains import best_chains
from pml_torch.energy.cue import Cue
from pml_torch.energy.discs import FEATURES, Discs
from pml_torch.modeling.layers import disc_affinity
from pml_torch.runtime import host
from pml_torch.structures.scene import Scene

TAU = 0.75
LEAST_AFFINITY = 0.5
MOST_PARTS = 40


class Symmetry(Cue):
    def __init__(self) -> None:
        super().__init__()
        self.affinity = disc_affinity(FEATURES)

    def parts(self, discs: Discs) -> tuple[Tensor, Tensor]:
        """The discs of each symmetric part, bool [T, D], and its score [T] from 0 to 1."""
        affinity = self.affinity(discs.features)[:, 0].sigmoid()
        chains = host.run(best_chains, discs.pairs, affinity - LEAST_AFFINITY, discs.centre, MOST_PARTS).float()
        members = chains.new_zeros(len(chains), len(discs.area))
        members.index_add_(1, discs.pairs.flatten(), chains.repeat_interleave(2, 1))
        return members > 0, chains @ affinity / (chains.sum(1) + 1)  # the 1 favours long chains

    def pairwise(self, scene: Scene) -> Tensor:
        discs = Discs.of(scene)
        members, scores = self.parts(discs)
        return potential(members.float() @ discs.shares, scores, scene.graph.edges)


def potential(overlap: Tensor, scores: Tensor, edges: Tensor) -> Tensor:
    """Equation 9: each pair's best score [T] among the parts whose `overlap` [T, n] with both is at least τ, or 0."""
    held = (overlap >= TAU) * scores[:, None]
    held = torch.cat([held, held.new_zeros(1, held.shape[1])])
    return torch.minimum(held[:, edges[:, 0]], held[:, edges[:, 1]]).amax(0)
