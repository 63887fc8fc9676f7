"""The model inside other Torch projects."""

import io

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, assert_same, script
from PIL import Image

import pml_torch
from pml_torch import InputError
from pml_torch.io.images import read_image, resize
from pml_torch.runtime.files import SAMPLES


def test_batches_iterables_and_file_objects(model, photo, proposals):
    batch, file = torch.from_numpy(photo).permute(2, 0, 1).expand(2, -1, -1, -1), io.BytesIO()
    Image.fromarray(photo).save(file, "png")
    file.seek(0)
    assert_same(model.propose(file, 60), proposals)
    for several in (batch / 255, (image for image in (photo, batch[:1]))):
        first, second = model.propose(several, 60)
        assert_same(first, proposals), assert_same(second, proposals)
    with pytest.raises(InputError, match="as many superpixel maps"):
        model.propose(batch, superpixels=[])


def test_features_are_the_backbones_mean_over_each_mask(model, photo, proposals):
    found = model.propose(photo, 60, features=True)
    assert proposals.features is None and found[3:5].features.equal(found.features[3:5])
    pixels = resize(read_image(photo).pixels, model.config.working_size(100, 150))
    dense = F.interpolate(model.networks.backbone(pixels[None])[-1], scale_factor=32, mode="bilinear")
    dense = F.interpolate(dense[..., : pixels.shape[1], : pixels.shape[2]], (100, 150), mode="area")[0]
    means = F.normalize(found.masks().flatten(1).float() @ dense.flatten(1).T)
    deepest = found.features[:, -means.shape[1] :]
    assert torch.cosine_similarity(deepest, means).min() > 0.98
    assert torch.cosine_similarity(deepest.roll(1, 0), means).mean() < 0.9


class Parent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proposer, self.head = pml_torch.load("fast", "cpu"), torch.nn.Linear(4, 1)

    def forward(self, image):
        found = self.proposer(image, 60)
        return found, self.head(found[:5].boxes.to(self.head.weight.dtype))


@pytest.mark.parametrize(
    "change", [torch.nn.Module.half, torch.nn.Module.bfloat16, lambda parent: torch.compile(parent, backend="eager")]
)
def test_a_parents_precision_or_compilation_changes_nothing(change, photo, proposals):
    parent = change(Parent())
    found, output = parent(torch.from_numpy(photo).permute(2, 0, 1))
    assert_same(found, proposals)
    assert output.shape == (5, 1) and {part.dtype for part in parent.proposer.parameters()} == {torch.float32}


def test_torch_hub_beside_a_users_own_models_package(tmp_path):
    (tmp_path / "models.py").write_text("")
    code = (
        "import sys, models, torch; model = torch.hub.load(sys.argv[1], 'fast', source='local');"
        "print(len(model.propose(sys.argv[2], 4)), {'lightning', 'hydra'} & set(sys.modules))"
    )
    result = script("-c", code, ROOT, SAMPLES / "chelsea.jpg", cwd=tmp_path)
    assert result.stdout.strip() == "4 set()", result.stderr


class Proposing(torch.utils.data.Dataset):
    def __init__(self, model, photo):
        self.model, self.photo = model, photo

    def __getitem__(self, index):
        return self.model.propose(self.photo, 3).boxes


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_it_proposes_inside_dataloader_workers(model, photo, proposals, start):
    workers = {"num_workers": 1, "multiprocessing_context": start, "timeout": 120}
    (boxes,) = torch.utils.data.DataLoader(Proposing(model, photo), None, sampler=[0], **workers)
    assert torch.allclose(boxes, proposals.boxes[:3], atol=2)
