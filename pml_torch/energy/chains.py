"""Parts as non-branching chains of discs, found one after another by dynamic programming."""

import numpy as np

from pml_torch.runtime.jit import Array, kernel

MOST_LINKS = 10
LEAST_COSINE = 0.5  # a chain turns by at most 60° at a disc


@kernel
def best_chains(pairs: Array, gain: Array, centre: Array, most: int) -> Array:
    """bool [parts, P]: the pairs of each chain, in falling order of their total `gain` [P]. No two share a disc."""
    ends, links = pairs.ravel(), 2 * len(pairs)  # link h runs from ends[h] to ends[h ^ 1]
    newest, older, direction = np.full(len(centre), -1), np.empty(links, np.int64), np.empty((links, 2))
    for link in range(links):
        older[link], newest[ends[link]] = newest[ends[link]], link
        x, y = centre[ends[link ^ 1], 0] - centre[ends[link], 0], centre[ends[link ^ 1], 1] - centre[ends[link], 1]
        direction[link, 0], direction[link, 1] = x / np.hypot(x, y), y / np.hypot(x, y)
    chains, used = np.zeros((most, len(pairs)), np.bool_), np.zeros(len(centre), np.bool_)
    # total[k, h] is the most that a chain of k + 1 links which ends in h gains, and before[k, h] its previous link.
    total, before = np.empty((MOST_LINKS, links)), np.empty((MOST_LINKS, links), np.int64)
    for part in range(most):
        total[:] = -np.inf
        best, best_step, best_link = 0.0, -1, -1
        for step in range(MOST_LINKS):
            for link in range(links):
                if step == 0 and not (used[ends[link]] or used[ends[link ^ 1]]):
                    total[0, link] = gain[link // 2]
                if total[step, link] <= 0:  # no best chain starts with a loss
                    continue
                if total[step, link] > best:
                    best, best_step, best_link = total[step, link], step, link
                onward = newest[ends[link ^ 1]] if step + 1 < MOST_LINKS else -1
                while onward >= 0:
                    cosine = direction[link, 0] * direction[onward, 0] + direction[link, 1] * direction[onward, 1]
                    longer, target = total[step, link] + gain[onward // 2], ends[onward ^ 1]
                    if cosine >= LEAST_COSINE and not used[target] and longer > total[step + 1, onward]:
                        back, earlier = link, step
                        while earlier >= 0 and ends[back] != target:
                            back, earlier = before[earlier, back], earlier - 1
                        if earlier < 0:
                            total[step + 1, onward], before[step + 1, onward] = longer, link
                    onward = older[onward]
        if best_link < 0:
            return chains[:part]
        for step in range(best_step, -1, -1):
            chains[part, best_link // 2] = used[ends[best_link]] = used[ends[best_link ^ 1]] = True
            best_link = before[step, best_link]
    return chains
