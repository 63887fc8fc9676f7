"""Several sets in one run: how often each is drawn, and which side of a split an image is on."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from pml_torch.data import shapes, splits
from pml_torch.data.sample import Sample, Truth
from pml_torch.io.selection import EVERYTHING
from pml_torch.learning.composition import composed
from pml_torch.learning.stage import Draws
from pml_torch.learning.survey import Survey
from pml_torch.learning.team import Team


class Names(Draws):
    def example(self, view, random):
        return view.name


def draws(weights):
    return Names([SimpleNamespace(name=i, sample=SimpleNamespace(weight=w)) for i, w in enumerate(weights)], seed=0)


def test_equal_weights_draw_each_view_once_a_lap():
    stream = draws([0.3] * 7)
    laps = [tuple(stream[7 * lap + place][1] for place in range(7)) for lap in range(20)]
    assert all(sorted(lap) == list(range(7)) for lap in laps) and len(set(laps)) > 15


def test_a_weight_sets_how_often_an_image_is_drawn():
    weights = [1, 3, 0.5, 1, 3, 0.5, 1]
    stream = draws(weights)
    drawn = [stream[draw][1] for draw in range(5000)]
    assert [Counter(drawn)[view] for view in range(7)] == pytest.approx([500 * w for w in weights], rel=0.12)
    assert [draws(weights)[draw][1] for draw in (4321, 17)] == [drawn[4321], drawn[17]]


def taught(root, images):
    """Copies of `images` under other names, with a square each."""
    (root / "annotations").mkdir(parents=True)
    (root / "images").mkdir()
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "object"}]}
    for index, path in enumerate(images):
        shutil.copy(path, root / f"images/copy{index}.png")
        content["images"].append({"id": index, "file_name": f"copy{index}.png", "height": 128, "width": 128})
        square = [[10, 10, 50, 10, 50, 50, 10, 50]]
        content["annotations"].append({"id": index, "image_id": index, "category_id": 1, "segmentation": square})
    (root / "annotations/instances_train.json").write_text(json.dumps(content))
    return root


def contents(samples):
    return {sample.path.read_bytes() for sample in samples}


def test_an_image_in_two_sets_is_on_one_side_of_every_split(tmp_path):
    shapes.generate(tmp_path / "own", "train", 20)
    taught(tmp_path / "taught", sorted(tmp_path.glob("own/train/images/*")))
    sets = f"[{{kind: folder, root: '{tmp_path}/own', weight: 2}}, {{kind: coco, root: '{tmp_path}/taught'}}]"
    data = splits.load(composed(["data=mix", f"data.sets={sets}"]).data)
    early, late = splits.split_off(data.train, 0.25, "held")
    assert [len(contents(part)) for part in (early, late, data.val)] == [13, 4, 3]
    assert len(contents(early + late + data.val)) == 20
    assert Counter(("copy" in sample.name, sample.weight) for sample in data.train) == {(False, 2): 17, (True, 1): 17}


def test_a_taught_copy_of_a_validation_image_is_not_trained_on(tmp_path):
    shapes.generate(tmp_path / "own", "train", 4)
    shapes.generate(tmp_path / "own", "val", 2)
    taught(tmp_path / "taught", sorted(tmp_path.glob("own/*/images/*")))
    overrides = [f"data.root={tmp_path}/own", f"data.taught={tmp_path}/taught", "data.taught_weight=0.5"]
    data = splits.load(composed(["data=folder", *overrides]).data)
    assert [sample.weight for sample in data.train] == [1] * 4 + [0.5] * 4 and data.withheld == 2
    assert len(data.val) == 2 and not contents(data.val) & contents(data.train)


def test_the_survey_tells_two_labellings_of_one_file_apart_and_keeps_each_note_once(tmp_path):
    shapes.generate(tmp_path, "train", 1)
    path, labels = tmp_path / "train/images/00000.png", torch.eye(128).int().numpy()
    labelled = Truth.from_labels(labels)
    labelled.notes.add("binary labels")
    samples = [Sample(path, "a", lambda truth=truth: truth) for truth in (labelled, Truth((128, 128)), labelled)]
    survey = Survey.of(samples, EVERYTHING, Team(torch.device("cpu")))
    assert (survey.usable, survey.empty, survey.notes) == ([0, 2], ["a"], {"binary labels"})
