"""`pml segment` and `pml evaluate` on objects. Each format is read back by another tool's reader."""

import csv
import json
from pathlib import Path

import geojson
import numpy as np
import pytest
import shapely
import supervision
import tifffile
from drawn import LabelReader, awkward_labels
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from read_roi import read_roi_zip
from skimage.measure import points_in_poly

from pml_torch.cli.main import main
from pml_torch.data import coco
from pml_torch.data.sample import decode
from pml_torch.outputs.formats import COCO_SET, OBJECT_FORMATS

LABELS = awkward_labels()
MASKS = [label == LABELS for label in range(1, 9)]
Y, X = np.indices(LABELS.shape) + 0.5


def segment(*arguments, formats=()):
    return main(["segment", *map(str, arguments), *(f"--format={name}" for name in formats)])


def evaluate(*arguments):
    assert main(["evaluate", *map(str, arguments), "--folder", "set"]) == 0
    return json.loads(Path("evaluation/objects.json").read_text())


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.astype(np.uint16)).save(path, "png")


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_fit(masks, wanted=MASKS):
    assert min((mask & true).sum() / (mask | true).sum() for mask, true in zip(masks, wanted, strict=True)) >= 0.97


def drawn_as_labelme_does(rings):
    picture = Image.new("1", LABELS.shape[::-1])
    for ring in rings:
        ImageDraw.Draw(picture).polygon([tuple(point) for point in ring], fill=1, outline=1)
    return np.array(picture)


@pytest.fixture
def no_model(monkeypatch, tmp_path):
    monkeypatch.setattr("pml_torch.cli.segment.Model", LabelReader)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Every format, of an image with awkward objects and of one with none."""
    root = tmp_path_factory.mktemp("formats")
    save(root / "in/a.png", 1000 * LABELS)
    save(root / "in/images/empty.png", 0 * LABELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pml_torch.cli.segment.Model", LabelReader)
        assert segment(root / "in", "--out", root / "out", formats=OBJECT_FORMATS.keys() - {"images"}) == 0
    return root / "out"


def test_labels_overlay_and_tables(out):
    assert (np.array(Image.open(out / "a.png")) == LABELS).all()
    saturation = np.array(Image.open(out / "a.jpg").convert("HSV"))[..., 1]
    assert all(np.median(saturation[mask]) > 30 for mask in MASKS)
    table = rows(out / "objects.csv")
    expected = [("a.png", str(n), str(mask.sum()), 1000 * n) for n, mask in enumerate(MASKS, 1)]
    assert [(row["file"], row["id"], row["area"], float(row["mean_0"])) for row in table] == expected
    assert rows(out / "counts.csv") == [{"file": "a.png", "count": "8"}, {"file": "images/empty.png", "count": "0"}]


def test_coco_is_a_set_for_pycocotools_and_for_training(out):
    found = COCO(out / COCO_SET)
    assert_fit(found.annToMask(one) > 0 for one in found.anns.values())
    assert found.anns[7]["bbox"] == [170, 100, 30, 20]
    first, empty = coco.samples(out, "train")
    assert_fit(map(decode, first.truth().objects))
    assert first.path == out / "images/train/a.png" and empty.image().size == LABELS.shape


def test_yolo(out):
    folders = (str(out / name) for name in ("images/train", "labels/train", "data.yaml"))
    found = supervision.DetectionDataset.from_yolo(*folders, force_masks=True)
    assert found.classes == ["object"] and [len(one) for _, _, one in found] == [8]
    lines = [np.array(line.split(), np.float32) for line in (out / "labels/train/a.txt").read_text().splitlines()]
    rings = [line[1:].reshape(-1, 2) * (200, 120) for line in lines]
    assert_fit([drawn_as_labelme_does([ring]) for ring in rings[:3]], MASKS[:3])
    assert_fit([points_in_poly(np.c_[X.flat, Y.flat], rings[3]).reshape(X.shape)], MASKS[3:4])  # two pieces
    assert (out / "images/train/labels/empty.txt").read_text() == ""


def test_labelme(out):
    content = json.loads((out / "images/train/a.json").read_text())
    groups = ([shape["points"] for shape in content["shapes"] if shape["group_id"] == n] for n in range(1, 9))
    assert_fit(map(drawn_as_labelme_does, groups))
    assert Image.open(out / "images/train" / content["imagePath"]).size == (content["imageWidth"], 120) == (200, 120)


def test_geojson(out):
    found = geojson.loads((out / "a.geojson").read_text())
    shapes = [shapely.geometry.shape(feature.geometry) for feature in found.features]
    assert found.is_valid and all(shapely.is_valid(shapes)) and shapes[1].exterior.is_ccw and shapes[1].interiors
    assert_fit(shapely.contains_xy(shape, X, Y) for shape in shapes)
    assert found.features[6].properties["measurements"]["area"] == 600


def test_imagej(out):
    def filled(roi):
        loops = roi["paths"] if roi["type"] == "composite" else [np.c_[roi["x"], roi["y"]]]
        return np.logical_xor.reduce([points_in_poly(np.c_[X.flat, Y.flat], loop) for loop in loops]).reshape(X.shape)

    assert_fit(map(filled, read_roi_zip(out / "a.rois.zip").values()))


def test_past_65535_objects_the_labels_are_a_tiff(no_model):
    labels = np.arange(1, 2**16 + 1, dtype=np.uint32).reshape(256, 256)
    tifffile.imwrite("many.tif", labels)
    assert segment("many.tif", formats=["labels"]) == 0
    assert (tifffile.imread("objects/many.tif") == labels).all() and not Path("objects/many.png").exists()


def test_names_stay_text_and_channels_keep_their_numbers(no_model):
    names = ["=1+1.png", "-a;@b,é.png", "007", "1.5", "plain 1.png"]
    for name in names:
        save(name, np.ones((4, 4)))
    Image.new("RGB", (4, 4), (1, 2, 3)).save("colour.png")
    assert segment(*(f"./{name}" for name in names), "colour.png") == 0
    table = rows("objects/objects.csv")
    assert [row["file"] for row in table] == [*(f"./{name}" for name in names[:4]), "plain 1.png", "colour.png"]
    assert [row["mean_2"] for row in table[-2:]] == ["", "3.0"]
    assert Path("objects/objects.csv").read_bytes().startswith(b"\xef\xbb\xbffile,")
    assert segment("colour.png", "--channels", "2,0", "--out", "chosen") == 0
    assert list(rows("chosen/objects.csv")[0].items())[-2:] == [("mean_2", "3.0"), ("mean_0", "1.0")]


def test_a_set_holds_its_photos_upright_and_formats_can_be_added(no_model):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (16, 8), "white").save("turned.jpg", exif=exif)
    Image.new("RGB", (16, 8), "white").save("plain.jpg")
    for formats in ((), ["yolo"], ["labelme"]):
        assert segment("turned.jpg", "plain.jpg", formats=formats) == 0
    assert Path("objects/images/train/plain.jpg").read_bytes() == Path("plain.jpg").read_bytes()
    assert Image.open("objects/images/train/turned.png").size == (8, 16) and len(rows("objects/objects.csv")) == 2


def test_label_images_are_scored(no_model, capsys):
    for name in "ab":
        save(f"set/val/images/{name}.png", np.where(LABELS > 2, 0, LABELS))
        save(f"set/val/labels/{name}.png", np.where(LABELS > 4, 0, LABELS))
    assert segment("set/val/images/a.png", formats=["labels", "coco"]) == 0
    figures = {"precision@50": 1, "recall@50": 0.25, "F1@50": 0.4, "F1": 0.4, "count_error": 0.75}
    assert evaluate("objects") == pytest.approx({"images": 2, "true": 8, "found": 2} | figures)
    said = capsys.readouterr().out
    assert "1 image(s) have no label image" in said and "Left out" not in said
    tifffile.imwrite("objects/b.tif", LABELS[:50])
    assert main(["evaluate", "objects", "--folder", "set"]) == 1
    assert "b.png: the labels have 200×50 pixels" in capsys.readouterr().err


def test_a_model_scores_as_its_label_images_do(model, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    objects = model.segment(photo, diameter=40, everything=True)
    save("set/val/labels/a.png", objects.labels.numpy() - 1)  # all but the first
    Path("set/val/images").mkdir()
    Image.fromarray(photo).save("set/val/images/a.png")
    options = ("--model", "fast", "--diameter", 40, "--everything")
    assert segment("--folder", "set", *options) == 0
    figures = evaluate("objects")
    assert figures == evaluate(*options) and (figures["recall@50"], figures["found"] - figures["true"]) == (1, 1)
    assert len(rows("objects/objects.csv")) == len(objects) > 1
