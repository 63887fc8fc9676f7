"""Whether a mask is an object, a part of one or stuff, judged by how the masks lie. SAM itself does not say."""

from torch import Tensor

INSIDE = 0.85  # of a part's area lies in its object
STUFF_AREA, STUFF_FRAME = 0.02, 0.5  # of the image; and of one side's length, summed over the frame


def kinds_of(masks: Tensor, boxed: list[bool]) -> list[str]:
    """Of `masks`, bool [K, h, w]. Stuff runs far along the image's frame, and what a box gave is an object."""
    flat, named = masks.flatten(1).float(), masks.new_tensor(boxed)
    area = flat.sum(1)
    frame = sum(side.float().mean(1) for side in (masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]))
    holds = (flat @ flat.T >= INSIDE * area) & (area[:, None] > area)  # [outer, inner]
    stuff = ~named & ~holds[named].any(0) & (area >= STUFF_AREA * flat.shape[1]) & (frame >= STUFF_FRAME)
    # Two objects that SAM also gave as one mask are still two objects.
    group = ~named & holds[:, named].any(1)
    part = ~named & holds[~stuff & ~group].any(0)
    return ["stuff" if is_stuff else "part" if is_part else "object" for is_stuff, is_part in zip(stuff, part)]
