"""Maximum flow on part of a residual network."""

from numpy import uint32 as u32

from pml_torch.cuts.network import LEFT, TAKEN, UNSEEN, Network, Sets
from pml_torch.runtime.jit import Index, inline

ALTERNATING_WAVES = 1000


@inline
def max_flow(network: Network, sets: Sets, count: Index) -> Index:
    """Route excess to deficits, mark the first `count` active nodes TAKEN or LEFT, and count the taken.

    A wave searches breadth-first from the deficits, settles the nodes that cannot reach one, and sweeps excess down
    the levels. The next wave does the mirror image, which gathers scattered small loads into a few large ones. One
    direction alone is push-relabel with exact labels, so a run that stops alternating is sure to end.
    """
    first, _, _, last, head, arc, residual, cost = network
    _, _, active, queue, level, excess = sets
    taken: Index = 0
    waves, sign, flip = 0, 1.0, u32(0)
    while True:
        roots = u32(0)
        sources = 0
        for i in range(count):
            p = queue[roots] = active[i]
            is_root = sign * excess[p] < 0
            sources += sign * excess[p] > 0
            level[p] = 0 if is_root else UNSEEN
            roots += u32(is_root)
        if roots == 0 or sources == 0:
            side = TAKEN if (roots == 0) == (sign > 0) else LEFT
            for i in range(count):
                level[active[i]] = side
            return taken + (count if side == TAKEN else 0)
        cursor, end = u32(0), roots
        while cursor < end:
            p = queue[cursor]
            cursor += u32(1)
            farther = u32(level[p] + u32(1))
            for slot in range(first[p], last[p]):
                q = queue[end] = head[slot]
                found = (level[q] == UNSEEN) & (residual[arc[slot] ^ flip ^ u32(1)] > 0)
                level[q] = farther if found else level[q]
                end += u32(found)
        if end < count:
            side = TAKEN if sign > 0 else LEFT
            taken += count - end if sign > 0 else 0
            for i in range(count):
                p = active[i]
                level[p] = side if level[p] == UNSEEN else level[p]
        while cursor > roots:
            cursor -= u32(1)
            p = queue[cursor]
            load = sign * excess[p]
            if load <= 0:
                continue
            nearer = u32(level[p] - u32(1))
            for slot in range(first[p], last[p]):
                q, a = head[slot], arc[slot] ^ flip
                if level[q] == nearer:
                    amount = min(load, residual[a])
                    residual[a] -= amount
                    residual[a ^ u32(1)] += amount
                    excess[q] += sign * amount
                    cost[q] -= sign * amount
                    cost[p] += sign * amount
                    load -= amount
                    if load == 0:
                        break
            excess[p] = sign * load
        count = end
        active, queue = queue, active
        waves += 1
        if waves < ALTERNATING_WAVES:
            sign, flip = -sign, flip ^ u32(1)
