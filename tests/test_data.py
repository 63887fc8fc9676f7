import json

import numpy as np
import pytest
from conftest import SHARED, needs_shared
from PIL import Image

from pml_torch.data import coco, voc
from pml_torch.data.sample import decode, encode
from pml_torch.data.sets import DataSet

LABELS = np.array([[0, 1, 1, 0], [0, 0, 2, 2], [0, 0, 2, 2]], np.uint8)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.mark.parametrize("year", [2014, 2017])
def test_coco_layouts_and_kinds_of_mask(year, tmp_path):
    save(Image.new("RGB", (4, 3)), tmp_path / f"train{year}/a.jpg")
    compressed = {"size": [3, 4], "counts": encode(LABELS == 2)["counts"].decode()}
    shapes = [[[2, 1, 4, 1, 4, 3, 2, 3]], compressed, {"size": [3, 4], "counts": [7, 2, 1, 2]}, []]
    annotations = [{"image_id": "1", "segmentation": shape, "iscrowd": "0"} for shape in shapes]
    annotations.append({"image_id": 1, "segmentation": compressed, "iscrowd": 1})
    content = {"images": [{"id": 1, "file_name": "a.jpg", "height": 3, "width": 4}], "annotations": annotations}
    (tmp_path / "annotations").mkdir()
    (tmp_path / f"annotations/instances_train{year}.json").write_text(json.dumps(content), encoding="utf-16")
    (sample,) = coco.samples(tmp_path, "train")
    truth = sample.truth()
    assert sample.path.is_file() and truth.maskless == 1 and np.array_equal(truth.ignored(), LABELS == 2)
    assert np.array_equal([decode(mask) for mask in truth.objects], [LABELS == 2] * 3)


def test_voc_is_downloaded_only_if_absent(tmp_path, monkeypatch):
    calls = []

    def download(root, year, download):
        calls.append(year)
        (root / "VOCdevkit/VOC2012" / voc.LISTS).mkdir(parents=True)

    monkeypatch.setattr("torchvision.datasets.VOCSegmentation", download)
    for _ in range(2):
        DataSet(kind="voc", root=tmp_path, download=True).fetch()
    assert calls == ["2012"]


@needs_shared
def test_the_public_sets_load():
    train, val = DataSet(kind="all", root=SHARED / "data").samples()
    assert len(train) == 311 + 209 + 200 and sum(len(sample.truth().objects) for sample in val) == 428
    assert len(train[-1].truth().partitions) >= 4
