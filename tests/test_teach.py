"""`pml teach`: once with SAM itself, and otherwise with a teacher that fills each box."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from pml_torch.cli.main import main
from pml_torch.data import coco
from pml_torch.data.sample import decode, encode
from pml_torch.outputs.formats import COCO_SET
from pml_torch.teaching.teacher import Label

DISC, SQUARE = (20, 30, 70, 80), (100, 20, 140, 60)


def teach(*arguments):
    return main(["teach", *map(str, arguments)])


def draw(path):
    picture = Image.new("RGB", (160, 112), (225, 225, 215))
    ImageDraw.Draw(picture).ellipse(DISC, "red")
    ImageDraw.Draw(picture).rectangle(SQUARE, "navy")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def write_boxes(path, boxes, width=160):
    images = [{"id": n, "file_name": name, "width": width, "height": 112} for n, name in enumerate(boxes)]
    annotations = [{"image_id": n, "bbox": box} for n, box in enumerate(boxes.values())]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path


@pytest.fixture
def asked(monkeypatch):
    """The boxes of each image that gets labelled."""
    calls = []

    def fill(sam, pixels, boxes, clicks):
        calls.append(boxes.tolist())
        masks = np.zeros((len(boxes), *pixels.shape[1:]), bool)
        for mask, (x1, y1, x2, y2) in zip(masks, boxes.int().tolist()):
            mask[y1:y2, x1:x2] = True
        return [Label(encode(mask), 0.75, "box", "object") for mask in masks]

    monkeypatch.setattr("pml_torch.cli.teach.Sam", lambda *_: None)
    monkeypatch.setattr("pml_torch.cli.teach.label", fill)
    return calls


def test_sam_labels_a_drawing_quietly(tmp_path, capfd):
    draw(tmp_path / "in/a.png")
    boxes = write_boxes(tmp_path / "boxes.json", {"a.png": [20, 30, 51, 51]})
    assert teach(tmp_path / "in", "--out", tmp_path / "out", "--boxes", boxes, "--size", 256, "--clicks", 8) == 0
    assert capfd.readouterr().err == ""
    labelled, pixels = COCO(tmp_path / "out" / COCO_SET), np.array(Image.open(tmp_path / "in/a.png"))
    assert labelled.dataset["info"] == {"model_labelled": True, "teacher": "facebook/sam2.1-hiera-tiny"}
    records = labelled.dataset["annotations"]
    for colour, prompt in (((255, 0, 0), "box"), ((0, 0, 128), "point")):
        iou = coco_mask.iou([labelled.annToRLE(one) for one in records], [encode((pixels == colour).all(2))], [0])
        best = records[iou.argmax()]
        assert iou.max() > 0.85 and best["prompt"] == prompt and 0.6 < best["score"] <= 1
        assert best["kind"] == labelled.cats[best["category_id"]]["name"] == "object"
    red, green, blue = Image.open(tmp_path / "out/overlays/a.jpg").getpixel((132, 40))
    assert red > 80 and green > 50 and blue < 100  # navy, tinted as an object


def test_training_finds_the_images_after_a_move(asked, tmp_path, monkeypatch):
    for name in ("a.jpg", "sub/a.jpg"):
        draw(tmp_path / "old/in" / name)
    boxes = write_boxes(tmp_path / "boxes.json", {"a.jpg": [1, 2, 30, 40], "sub\\a.jpg": [5, 5, 10, 10]})
    (tmp_path / "link").symlink_to(tmp_path / "old")
    monkeypatch.chdir(tmp_path)
    assert teach("link/in", "--out", "link/out", "--boxes", boxes) == 0
    shutil.move(tmp_path / "old", tmp_path / "new")
    monkeypatch.chdir(tmp_path / "new/out/overlays")
    first, second = coco.samples(Path(".."), "train")
    assert [one.path.resolve() for one in (first, second)] == [tmp_path / "new/in/a.jpg", tmp_path / "new/in/sub/a.jpg"]
    truth = first.truth()
    assert decode(truth.objects[0])[2:42, 1:31].all() and (truth.confidences, truth.complete) == ([0.75], False)


def test_only_new_images_and_changed_boxes_are_done_again(asked, tmp_path):
    command = (tmp_path, "--out", tmp_path / "out", "--boxes", tmp_path / "boxes.json")
    for name in "ab":
        draw(tmp_path / f"{name}.png")
    write_boxes(tmp_path / "boxes.json", {"a.png": [1, 1, 9, 9], "b.png": [2, 2, 9, 9]})
    assert teach(*command) == teach(*command) == 0 and len(asked) == 2
    draw(tmp_path / "c.png")
    write_boxes(tmp_path / "boxes.json", {"a.png": [1, 1, 9, 9], "b.png": [3, 3, 9, 9]})
    assert teach(*command) == 0 and asked[2:] == [[[3, 3, 12, 12]], []]
    labelled = COCO(tmp_path / "out" / COCO_SET)
    assert len(labelled.imgs) == 3 and [labelled.anns[n]["bbox"][0] for n in (1, 2)] == [1, 3]


def test_no_boxes_are_lost_in_silence(asked, tmp_path, capsys):
    for name in ("one/a.png", "two/a.png", "b.png"):
        draw(tmp_path / "in" / name)
    command, box = (tmp_path / "in", "--out", tmp_path / "out", "--boxes"), [1, 1, 9, 9]
    assert teach(*command, write_boxes(tmp_path / "b.json", {"gone.png": box})) == 1
    assert "holds no boxes for the images" in capsys.readouterr().err
    assert teach(*command, write_boxes(tmp_path / "b.json", {"a.png": box, "b.png": box, "gone.png": box}, 320)) == 1
    said, errors = capsys.readouterr()
    assert "1 image(s) match no image" in said and "1 image(s) are ambiguous" in said and "2 image(s) have no" in said
    assert "annotated as 320×112" in errors


def test_refusals(asked, tmp_path, capsys):
    draw(tmp_path / "in/a.png")
    (tmp_path / "annotations").mkdir()
    boxes = write_boxes(tmp_path / COCO_SET, {"a.png": [1, 1, 9, 9]})
    assert teach(tmp_path / "in", "--out", tmp_path, "--boxes", boxes, "--overwrite") == 1
    boxes.rename(boxes.with_name("instances_train2017.json"))
    assert teach(tmp_path / "in", "--out", tmp_path) == teach(tmp_path / "in", "--clicks", 0) == 1
    with pytest.raises(SystemExit):
        teach(tmp_path / "in", "--size", 500)
    errors = capsys.readouterr().err
    assert not asked and all(cause in errors for cause in ("an input", "a data set already", "--boxes", "of 32"))
