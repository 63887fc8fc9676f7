import io
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_same
from PIL import Image
from pycocotools import mask as coco_mask
from scipy.io import loadmat
from torchvision.transforms import v2

from pml_torch import InputError, Proposals
from pml_torch.outputs.exports import Proposed
from pml_torch.outputs.formats import PROPOSAL_FORMATS
from pml_torch.outputs.job import Job
from pml_torch.runtime.files import atomic_write


def written(format, *images):
    """The file of this format for the proposals of some images, whose ids count from 5."""
    (output,) = PROPOSAL_FORMATS[format]
    parts = [
        output.encode(Proposed(Job(Path("a.jpg"), "a.jpg", image_id, "a"), lambda found=found: found, None, None, None))
        for image_id, found in enumerate(images, 5)
    ]
    file = io.BytesIO()
    output.merge(parts, file) if output.merge else file.write(*parts)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_are_pycocotools_own(seed):
    random = np.random.default_rng(seed)
    labels = np.kron(random.integers(0, 4, random.integers(1, 6, 2)), np.ones(random.integers(1, 40, 2), int))
    members = torch.tensor([[bool(row >> bit & 1) for bit in range(4)] for row in range(16)])
    result = Proposals(torch.tensor(labels).int(), members, torch.ones(16), torch.ones(16))
    for rle, mask in zip(result.rles(), result.masks().numpy()):
        assert rle["counts"] == coco_mask.encode(np.asfortranarray(mask))["counts"].decode()


@pytest.mark.parametrize("count", [0, 7])
def test_each_format_holds_the_masks(proposals, tmp_path, count):
    some = proposals[:count]
    masks, boxes = some.masks().numpy(), some.boxes.numpy()
    some.save(tmp_path / "a.npz")
    assert_same(Proposals.load(tmp_path / "a.npz"), some)

    mcg = loadmat(written("mcg", some))
    assert mcg["scores"].size == count
    for mask, labels, box, record in zip(masks, mcg["labels"], mcg["bboxes"], some.to_sam(), strict=True):
        rows, columns = np.nonzero(mask)
        assert np.array_equal(np.isin(mcg["superpixels"], labels[0]), mask)
        assert box.tolist() == [rows.min() + 1, columns.min() + 1, rows.max() + 1, columns.max() + 1]
        assert np.array_equal(record["segmentation"], mask) and record["area"] == mask.sum()

    pickled = pickle.load(written("detectron2", some))
    assert pickled["ids"] == [5] and pickled["bbox_mode"] == 0 and np.array_equal(pickled["boxes"][0], boxes)
    assert np.allclose(1 / (1 + np.exp(-pickled["objectness_logits"][0])), some.scores)

    detections = some.to_supervision()
    assert np.array_equal(detections.mask, masks) and np.array_equal(detections.confidence, some.scores)
    flipped = v2.RandomHorizontalFlip(1)(some.to_tv_tensors())
    assert np.array_equal(flipped["masks"], masks[..., ::-1]) and np.array_equal(
        flipped["boxes"][:, 0], 150 - boxes[:, 2]
    )

    expected = np.zeros(some.size)
    for rank in reversed(range(count)):
        expected[masks[rank]] = rank + 1
    assert np.array_equal(some.label_map(), expected)
    assert np.array_equal(Image.open(written("labels", some)), expected)
    assert [record["image_id"] for record in json.load(written("coco", some, some[:0], some))] == [5] * count + [
        7
    ] * count


def test_the_pickle_names_nothing_that_numpy_1_lacks(proposals):
    content = written("detectron2", proposals[:3]).getvalue()
    words = {word for _, word, _ in pickletools.genops(content) if isinstance(word, str)}
    assert {word for word in words if "numpy" in word} == {"numpy"} and "ndarray" in words
    boxes = pickle.loads(content)["boxes"][0]
    assert boxes.dtype == np.float32 and boxes.flags.writeable  # detectron2 transforms them in place


def test_mcg_superpixels_have_no_gaps():
    members = torch.tensor([[False, True, False, False, True]])
    mcg = loadmat(written("mcg", Proposals(torch.tensor([[0, 2, 4]]).int(), members, torch.ones(1), torch.ones(1))))
    assert mcg["superpixels"].tolist() == [[1, 2, 3]] and mcg["labels"][0, 0].tolist() == [[3]]


def test_saving_over_a_link_spares_its_target(proposals, tmp_path):
    (tmp_path / "theirs").write_text("mine")
    (tmp_path / "a.npz").symlink_to(tmp_path / "theirs")
    proposals.save(tmp_path / "a.npz")
    assert (tmp_path / "theirs").read_text() == "mine" and len(Proposals.load(tmp_path / "a.npz")) == len(proposals)


def test_filters(proposals):
    kept = proposals.filter(min_score=0.05, min_area=20, max_area=6000, max_overlap=0.3)
    assert len(kept) > 1 and kept.scores.min() >= 0.05 and 20 <= kept.areas.min() <= kept.areas.max() <= 6000
    assert np.triu(coco_mask.iou(kept.rles(), kept.rles(), [0] * len(kept)), 1).max() <= 0.3


def test_a_truncated_native_file_is_named(proposals, tmp_path):
    proposals.save(tmp_path / "a.npz")
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:300])
    with pytest.raises(InputError, match="truncated"):
        Proposals.load(tmp_path / "a.npz")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="No space.*a'"), atomic_write(tmp_path / "a") as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
