"""Parametric Min-Loss with no image: find one member's community in a network, whatever its size.

Each tie has two measurements, of which only the first tends to be high within a community. A small network learns edge
weights from them through the cuts.
"""

import torch

import pml_torch

NODES = 60


def network():
    """Ties [m, 2], their measurements [m, 2], and which nodes share node 0's community."""
    group = torch.multinomial(torch.rand(4) + 0.3, NODES, replacement=True)
    pairs = torch.combinations(torch.arange(NODES))
    within = group[pairs[:, 0]] == group[pairs[:, 1]]
    tied = torch.rand(len(pairs)) < torch.where(within, 0.5, 0.2)
    measurements = torch.randn(int(tied.sum()), 2) / 2
    measurements[:, 0] += 2 * within[tied] - 1
    return pairs[tied], measurements, group == group[0]


torch.manual_seed(0)
affinity = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Softplus(), torch.nn.Flatten(0))  # weights must be ≥ 0
area = torch.ones(NODES)
unary = torch.ones(NODES).index_fill(0, torch.tensor(0), -100)  # a node costs 1, but node 0 is surely in


def best_overlap():
    """The mean IoU of the best cut over all λ, on new networks."""
    total = 0.0
    for edges, measurements, truth in (network() for _ in range(30)):
        thresholds = pml_torch.parametric_min_cut(edges, affinity(measurements), unary, area)
        cuts = thresholds >= thresholds.unique()[:, None]
        total += float(((cuts & truth).sum(1) / (cuts | truth).sum(1)).max())
    return total / 30


before = best_overlap()
optimizer = torch.optim.Adam(affinity.parameters(), 0.1)
for edges, measurements, truth in (network() for _ in range(300)):
    optimizer.zero_grad()
    pml_torch.parametric_min_loss(edges, affinity(measurements), unary, area, truth.float()).backward()
    optimizer.step()
print(f"best IoU before {before:.2f}, after {best_overlap():.2f}")
