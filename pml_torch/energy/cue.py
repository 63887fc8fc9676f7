"""What a cue is."""

from torch import Tensor, nn

from pml_torch.structures.scene import Scene
from pml_torch.structures.seeds import Seeds


class Cue(nn.Module):
    """One term of the energy, whose weight Parametric Min-Loss learns. Override either method, or both."""

    def pairwise(self, scene: Scene) -> Tensor | None:
        """[m] ≥ 0: the cost of separating each pair in `scene.graph.edges`."""
        return None

    def unary(self, scene: Scene, seeds: Seeds) -> Tensor | None:
        """[n] or [seeds, n]: the cost of taking each superpixel. Scale a cost per pixel by `scene.graph.area`."""
        return None
