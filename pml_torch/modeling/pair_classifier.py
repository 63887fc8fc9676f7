"""The three pair classifiers of appendix C.3, held as tensors and evaluated inside the merging kernel."""

import numpy as np
import torch
from torch import Tensor, nn

from pml_torch.errors import InputError
from pml_torch.runtime.jit import Array, kernel

WIDTH, HIDDEN_LAYERS = 96, 5
FOREST_TREES, FOREST_DEPTH, FOREST_SPLIT = 20, 15, 0.05
FEATURE, THRESHOLD, LEFT, RIGHT, VALUE = range(5)  # the columns of a tree's nodes; a leaf's LEFT is negative
LAYERS = {"logistic": 1, "mlp": HIDDEN_LAYERS + 1, "forest": 0}


class PairClassifier(nn.Module):
    """Layers padded to one width, of which logistic regression has one; or trees padded to one size."""

    weights: Tensor  # [layers, inputs, outputs]
    biases: Tensor  # [layers, outputs]
    trees: Tensor  # [trees, nodes, 5]

    def __init__(self, kind: str) -> None:
        super().__init__()
        if kind not in LAYERS:
            raise InputError(f"the pair classifier must be one of {', '.join(LAYERS)}, not {kind!r}")
        most_nodes = 2 * FOREST_DEPTH * round(1 / FOREST_SPLIT) + 1
        self.register_buffer("weights", torch.zeros(LAYERS[kind], WIDTH, WIDTH))
        self.register_buffer("biases", torch.zeros(LAYERS[kind], WIDTH))
        self.register_buffer("trees", torch.full((FOREST_TREES * (kind == "forest"), most_nodes, 5), -1.0))


@kernel
def probability(features: Array, weights: Array, biases: Array, trees: Array) -> float:
    """That the two segments which `features` [k] describe are different."""
    if len(trees):
        total = 0.0
        for tree in trees:
            node = 0
            while tree[node, LEFT] >= 0:
                # Children follow their parent, so a damaged file cannot make this loop or leave the tree.
                goes_left = features[min(abs(int(tree[node, FEATURE])), len(features) - 1)] <= tree[node, THRESHOLD]
                child = int(tree[node, LEFT if goes_left else RIGHT])
                if not node < child < len(tree):
                    break
                node = child
            total += tree[node, VALUE]
        return total / len(trees)
    values = features
    for layer in range(len(weights)):
        sums = biases[layer].copy()
        for i in range(len(values)):
            for j in range(WIDTH):
                sums[j] += values[i] * weights[layer, i, j]
        for j in range(WIDTH):
            sums[j] = 1 / (1 + np.exp(-sums[j]))
        values = sums
    return values[0]
