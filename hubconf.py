"""Entry points for `torch.hub.load`. Each takes the keyword arguments of `pml_torch.load`."""

from functools import partial as _partial

from pml_torch.checkpoint import load

dependencies = ["torch", "torchvision", "timm", "kornia", "numba", "tifffile", "imagecodecs"]

default = _partial(load, "default")
fast = _partial(load, "fast")
fine = _partial(load, "fine")
paper = _partial(load, "paper")
