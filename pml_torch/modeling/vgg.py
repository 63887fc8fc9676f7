"""The OxfordNet ranker (section 7 of the paper): a calibrated linear SVM on VGG-16's features of a mask's box."""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align
from tqdm import tqdm

from pml_torch.modeling.pretrained import Frozen, half_precision, normalise, pretrained

NAME, REVISION = "vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
VARIANTS = ("vgg", "vgg-shared")
FEATURES, CROP, STRIDE = 4096, 224, 16
CPU_SECONDS_A_CROP = 0.6  # on one core
BATCH = {"vgg": {"cpu": 4, "cuda": 256}, "vgg-shared": {"cpu": 512, "cuda": 4096}}


class OxfordNet(Frozen):
    def __init__(self, folder: str | os.PathLike | None) -> None:
        super().__init__()
        network: Any = pretrained(NAME, REVISION, folder)
        # Without the last pooling, so that boxes are pooled from a map of stride 16.
        self.convolutions = network.features[:-1].to(memory_format=torch.channels_last)
        self.fc6, self.fc7 = network.pre_logits.fc1, network.pre_logits.fc2
        self.eval()

    def forward(self, pixels: Tensor, boxes: Tensor, variant: str) -> Tensor:
        """fc7 [K, FEATURES] of `boxes` [K, 4] in uint8 `pixels` [3, H, W]: of warped crops, or of one shared map."""
        image, device = normalise(pixels[None]), pixels.device.type
        features = [boxes.new_zeros(0, FEATURES)]
        with half_precision(pixels.device):
            if variant == "vgg-shared":
                padding = (0, -pixels.shape[2] % STRIDE, 0, -pixels.shape[1] % STRIDE)
                shared = self.convolutions(nn.functional.pad(image, padding))
            batches = boxes.split(BATCH[variant].get(device, 64)) if len(boxes) else []
            for batch in tqdm(batches, variant, unit="batch", leave=False, delay=10):
                if variant == "vgg":
                    crops = roi_align(image, [batch], CROP, aligned=True).contiguous(memory_format=torch.channels_last)
                    cells = self.convolutions(crops)
                else:
                    cells = roi_align(shared, [batch], CROP // STRIDE, 1 / STRIDE, sampling_ratio=1, aligned=True)
                hidden = nn.functional.max_pool2d(cells, 2).flatten(1)
                for layer in (self.fc6, self.fc7):  # timm holds them as convolutions, which are slower
                    hidden = nn.functional.linear(hidden, layer.weight.flatten(1), layer.bias).relu_()
                features.append(hidden.float())
        return nn.functional.normalize(torch.cat(features), dim=1)


class VggRanker(nn.Module):
    """It holds an SVM for each of `VARIANTS`, since their features differ."""

    svm: Tensor  # [variants, FEATURES + 1], the weights and then the bias
    calibration: Tensor  # [variants, 2], the slope and offset that turn a margin into a logit

    def __init__(self, folder: str | os.PathLike | None) -> None:
        super().__init__()
        self.network = OxfordNet(folder)
        self.register_buffer("svm", torch.zeros(len(VARIANTS), FEATURES + 1))
        self.register_buffer("calibration", torch.zeros(len(VARIANTS), 2))

    def forward(self, pixels: Tensor, boxes: Tensor, variant: str) -> Tensor:
        """[K] from 0 to 1."""
        svm, (slope, offset) = self.svm[VARIANTS.index(variant)], self.calibration[VARIANTS.index(variant)]
        distinct, row = boxes.unique(dim=0, return_inverse=True)
        margin = self.network(pixels, distinct.to(pixels.device), variant) @ svm[:-1] + svm[-1]
        return torch.sigmoid(slope * margin + offset)[row.to(margin.device)]


def cpu_notice() -> str:
    minutes = 1000 * CPU_SECONDS_A_CROP / torch.get_num_threads() / 60
    return (
        f"The vgg ranker takes about {minutes:.1f} minutes for each 1,000 masks on this CPU, and a photo has 1,000 to "
        "3,000. The rankers vgg-shared and closure take seconds."
    )
