import pickle
import time

import numpy as np
import pytest
import torch
from conftest import FIXTURES, ROOT, assert_same, script
from PIL import Image, ImageDraw
from torchvision.ops import masks_to_boxes

import pml_torch
from pml_torch import InputError, checkpoint
from pml_torch.runtime.files import SAMPLES


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "models").glob("*.pt")))
def test_shipped_models_find_the_cup(name):
    outline = Image.new("1", (600, 400))  # of the cup, drawn roughly
    ImageDraw.Draw(outline).polygon(
        [(172, 110), (200, 48), (290, 16), (385, 50), (410, 110), (385, 230), (330, 285), (250, 290), (200, 220)], 1
    )
    cup, model = torch.tensor(np.array(outline)), pml_torch.load(name, "cpu", ranker="learned")
    count = 20 if model.config.diverse else 200
    found = model.propose(SAMPLES / "coffee.jpg", top_k=count)
    masks = found.masks()
    assert ((masks & cup).sum((1, 2)) / (masks | cup).sum((1, 2))).max() > 0.75
    assert len(found) == count and min(model.cue_weights.values()) >= 0 < max(model.cue_weights.values())
    assert checkpoint.locate(name).stat().st_size < 10e6


def test_proposals_describe_their_masks(proposals):
    masks = proposals.masks()
    assert masks.shape == (60, 100, 150) and len(masks.flatten(1).unique(dim=0)) == 60
    assert proposals.areas.equal(masks.sum((1, 2)))
    assert proposals.boxes.equal(masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1]))
    assert (proposals.scores.diff() <= 0).all() and 0 < proposals.scores[-1] <= proposals.scores[0] <= 1
    assert proposals[:10].masks().equal(masks[:10]) and proposals[-1].masks().equal(masks[-1:])


def test_every_kind_of_input_gives_the_same_masks(model, photo, proposals):
    tensor = torch.from_numpy(photo).permute(2, 0, 1)
    for result in model.propose([Image.fromarray(photo), tensor, tensor / 255, photo / 255], top_k=60):
        assert_same(result, proposals)


def test_workers_and_a_parent_in_training_change_nothing(model, photo, proposals):
    twin = pickle.loads(pickle.dumps(model))
    twin.workers = 3
    torch.nn.Sequential(twin).train()
    assert_same(twin.propose(photo, top_k=60), proposals)


def test_no_tensor_is_made_on_the_default_device(photo):
    model = pml_torch.load("default", "cpu")
    model.config.tiles, model.config.cluster_overlap, model.config.min_side = 2, 0.95, 160
    expected = model.propose(photo, top_k=5)
    with torch.device("meta"):
        assert_same(model.propose(photo, top_k=5), expected)
        assert len(model.prepare(photo).prompt([(70, 30)], [(5, 5)], (40, 0, 110, 80)))


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 1), (2, 2), (64, 64)])
@pytest.mark.parametrize("spread", [1, 256])
def test_degenerate_images_give_valid_results(model, size, spread):
    result = model.propose(Image.fromarray(np.random.default_rng(0).integers(0, spread, (*size, 3), dtype=np.uint8)))
    assert result.masks().shape == (len(result), *size) and (result.areas > 0).all() and result.scores.isfinite().all()


def test_a_prompt_gives_nested_masks_that_obey_it(model, photo):
    prepared = model.prepare(photo)
    masks = prepared.prompt([(72, 30)], [(72, 90)]).masks()
    assert len(masks) > 2 and masks[:, 30, 72].all() and not masks[:, 90, 72].any()
    growing = masks[masks.sum((1, 2)).argsort()]
    assert not (growing[:-1] & ~growing[1:]).any()
    assert prepared.prompt(box=(42, 3, 104, 76)).boxes[0].tolist() == pytest.approx([42, 3, 104, 76], abs=8)


@pytest.mark.parametrize(
    "prompt, message",
    [
        ({"points": [(150, 5)]}, "outside"),
        ({"box": (50, 50, 10, 60)}, "reversed"),
        ({"points": [(5, 5)], "negative_points": [(5, 5)]}, "contradicts"),
        ({"points": [(5, 5)], "box": (20, 20, 40, 40)}, "contradicts"),
        ({"negative_points": [(5, 5)]}, "needs a point"),
    ],
)
def test_bad_prompts_are_named(model, photo, prompt, message):
    with pytest.raises(InputError, match=message):
        model.prepare(photo).prompt(**prompt)


class Payload:
    def __reduce__(self):
        return time.sleep, (600,)


def test_bad_model_files_are_named(model, tmp_path):
    (tmp_path / "cut.pt").write_bytes(checkpoint.locate("fast").read_bytes()[:5000])
    torch.save({"weight": torch.ones(1)}, tmp_path / "foreign.pt")
    torch.save(Payload(), tmp_path / "code.pt")
    torch.save(model.export() | {"version": 99}, tmp_path / "newer.pt")
    for name, message in {
        "cut": "truncated",
        "foreign": "not a pml",
        "code": "not a pml",
        "newer": "upgrade",
        "no": "no model",
    }.items():
        with pytest.raises(InputError, match=message):
            pml_torch.load(tmp_path / f"{name}.pt")
    with pytest.raises(InputError, match="model.safetensors is missing"):
        pml_torch.load("fast", backbone_dir=tmp_path)


def test_files_of_format_version_1_still_open(photo):
    stored = pml_torch.Proposals.load(FIXTURES / "proposals-v1.npz")
    assert stored.masks().tolist() == [
        [[True, False, False], [False, False, True]],
        [[False, True, True], [False, False, False]],
    ]
    assert stored.scores.tolist() == [0.75, 0.5] and stored.predicted_iou.tolist() == [0.875, 0.625]
    assert len(pml_torch.load(FIXTURES / "model-v1.pt", "cpu").propose(photo, top_k=3)) == 3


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


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (40, 40)])
def test_zooming_into_a_degenerate_image(model, size, monkeypatch):
    monkeypatch.setattr(model.config, "tiles", 2)
    result = model.propose(Image.new("RGB", size[::-1], "teal"))
    assert result.masks().shape == (len(result), *size) and (result.areas > 0).all()
