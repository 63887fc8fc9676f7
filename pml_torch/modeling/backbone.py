"""Frozen, pretrained timm networks."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from torch import Tensor, nn

from pml_torch.errors import InputError
from pml_torch.runtime.host import to_device

CELL = 16  # images are padded to whole cells, and a transformer sees one token a cell
IMAGENET_STATISTICS = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)
FOLDER_VARIABLE = "PML_BACKBONE_DIR"


def pretrained(name: str, revision: str, folder: str | os.PathLike | None, **options: Any) -> Any:
    """A frozen timm model, from `<folder>/<name>/model.safetensors` or else from the hub."""
    folder = folder or os.environ.get(FOLDER_VARIABLE)
    if folder:
        file = Path(folder, name, "model.safetensors")
        if not file.is_file():
            raise InputError(f"{file} is missing: copy it from https://huggingface.co/timm/{name}")
    else:
        try:
            file = Path(hf_hub_download(f"timm/{name}", "model.safetensors", revision=revision))
        except Exception as error:  # a proxy's refusal is the HTTP client's own error, whichever client that is
            raise InputError(
                f"cannot download timm/{name} ({type(error).__name__}); offline, "
                f"set {FOLDER_VARIABLE} to a folder that holds {name}/model.safetensors"
            ) from error
    with torch.random.fork_rng(devices=[]):  # the discarded initial weights must not consume the user's random numbers
        try:
            network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file)}, **options)
        except SafetensorError as error:
            raise InputError(f"{file} is truncated, or is not a safetensors file") from error
    return network.eval().requires_grad_(False)


def normalise(images: Tensor) -> Tensor:
    """uint8 [B, 3, H, W] to the ImageNet statistics that the pretrained networks expect."""
    mean, std = to_device(IMAGENET_STATISTICS, images.device)
    return ((images - mean[:, None, None]) / std[:, None, None]).contiguous(memory_format=torch.channels_last)


def half_type(device: torch.device) -> torch.dtype:
    """For the pretrained networks: float16 on CUDA, and bfloat16 on a CPU that has instructions for it."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def half_precision(device: torch.device) -> AbstractContextManager[Any]:
    dtype = half_type(device)
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


class Frozen(nn.Module):
    """A pretrained network: it never leaves evaluation mode, and checkpoints do not store it."""

    def train(self, mode: bool = True) -> Any:
        return super().train(False)


class Backbone(Frozen):
    """Feature maps of one or more networks. Map i has `channels[i]` channels and one cell per `strides[i]` pixels."""

    def __init__(self, specifications: list[dict[str, Any]], folder: str | os.PathLike | None = None) -> None:
        super().__init__()
        self.specifications, self.networks = specifications, nn.ModuleList()
        self.layers = [list(specification["layers"]) for specification in specifications]
        # The first map is the image itself, folded to stride 2.
        self.channels, self.strides = [12], [2]
        for specification, layers in zip(specifications, self.layers):
            is_transformer = specification["name"].startswith("vit_")
            options = {"dynamic_img_size": True} if is_transformer else {}
            network = pretrained(specification["name"], specification["revision"], folder, **options)
            self.channels += [network.feature_info[layer]["num_chs"] for layer in layers]
            self.strides += [CELL if is_transformer else network.feature_info[layer]["reduction"] for layer in layers]
            network.prune_intermediate_layers(layers)
            self.networks.append(network.to(memory_format=torch.channels_last))
        self.eval()

    def identity(self) -> list[Any]:
        """What determines the maps. A folder may hold other weights than the named revision, so they are summed too."""
        return [self.specifications, round(sum(float(weight.cpu().double().sum()) for weight in self.parameters()), 3)]

    def forward(self, images: Tensor) -> list[Tensor]:
        """uint8 [B, 3, H, W] to maps [B, channels, h, w] that cover the image padded at the bottom and right."""
        height, width = images.shape[-2:]
        padded = F.pad(normalise(images), (0, -width % CELL, 0, -height % CELL), mode="replicate")
        maps = [F.pixel_unshuffle(padded, 2)]
        network: Any
        for network, layers in zip(self.networks, self.layers):
            inputs, is_transformer = padded, hasattr(network, "patch_embed")
            if is_transformer:
                size = [side // CELL * network.patch_embed.patch_size[0] for side in padded.shape[-2:]]
                inputs = F.interpolate(padded, size, mode="bilinear")
                for block in network.blocks:  # in bfloat16 on a CPU, the fused kernel takes twice as long
                    block.attn.fused_attn = half_type(images.device) != torch.bfloat16
            # A small CNN gains little from bfloat16, and loses more.
            with half_precision(images.device) if is_transformer or images.is_cuda else nullcontext():
                maps += network.forward_intermediates(
                    inputs, layers, norm=True, stop_early=True, intermediates_only=True
                )
        return [feature_map.float().contiguous(memory_format=torch.channels_last) for feature_map in maps]
