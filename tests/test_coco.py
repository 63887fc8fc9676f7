import json

import numpy as np
import pytest
from PIL import Image
from test_label_images import BOXES, LABELS, boxes

from pml_torch import InputError
from pml_torch.data import coco
from pml_torch.data.sample import decode, encode

POLYGONS = [[x1, y1, x2, y1, x2, y2, x1, y2] for x1, y1, x2, y2 in BOXES]
RLES = [{"size": [64, 96], "counts": encode(number == LABELS)["counts"].decode()} for number in (1, 2, 3)]
IMAGE = {"id": 7, "file_name": "a.jpg", "width": 96, "height": 64}


def export(root, records=None, name="result.json", image="images/a.jpg", turned=False, **content):
    records = [{"segmentation": [polygon]} for polygon in POLYGONS] if records is None else records
    content = {"images": [IMAGE], "annotations": [{"image_id": 7} | record for record in records]} | content
    for path in (root / name, root / image):
        path.parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(json.dumps(content))
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    Image.new("RGB", (64, 96) if turned else (96, 64)).save(root / image, exif=exif)
    return root / name


@pytest.mark.parametrize(
    "name, image, written, split",
    [
        ("valid/_annotations.coco.json", "valid/a.jpg", "a.jpg", "val"),
        ("valid/_annotations.coco.json", "valid/a.jpg", "a.jpg", "valid"),
        ("test/_annotations.coco.json", "test/a.jpg", " a.jpg ", "test"),
        ("result_coco.json", "images/a b.jpg", "..\\..\\media\\upload\\4\\a%20b.jpg", "train"),
        ("result.json", "images/day/A.JPG", "/data/upload/day/a.jpg", "val"),
        ("annotations/instances_Validation.json", "images/Validation/a.jpg", "a.jpg", "val"),
        ("annotations/image_info_test-dev2017.json", "test2017/a.jpg", "a.jpg", "test-dev"),
    ],
)
def test_exports_are_found(tmp_path, name, image, written, split):
    export(tmp_path, None, name, image, images=[IMAGE | {"file_name": written}])
    (sample,) = coco.samples(tmp_path, split)
    assert sample.path == tmp_path / image and boxes(sample.truth()) == BOXES


@pytest.mark.parametrize(
    "records",
    [
        [{"segmentation": polygon} for polygon in POLYGONS],
        [{"segmentation": np.reshape(polygon, (-1, 2)).tolist()} for polygon in POLYGONS],
        [{"segmentation": [list(map(str, polygon))], "image_id": 7.0, "iscrowd": "false"} for polygon in POLYGONS],
        [{"segmentation": rle, "iscrowd": 1, "attributes": {"occluded": False}} for rle in RLES],
    ],
)
def test_ways_to_write_an_object(tmp_path, records):
    truth = coco.samples(export(tmp_path, records), "")[0].truth()
    assert np.array_equal([decode(mask) for mask in truth.objects], [number == LABELS for number in (1, 2, 3)])
    assert truth.complete and truth.kinds == ["object"] * 3 and truth.confidences == [1] * 3 and all(truth.named)


def test_label_studio_draws_upright_and_others_as_stored(tmp_path):
    corners = [np.reshape(polygon, (-1, 2)) * (64 / 96, 96 / 64) for polygon in POLYGONS]
    records = [{"segmentation": [c.ravel().tolist()], "bbox": [*c[0], *(c[2] - c[0])]} for c in corners]
    stored = [IMAGE | {"width": 64, "height": 96}]
    path = export(tmp_path, records, turned=True, images=stored, info={"contributor": "Label Studio"})
    (sample,) = coco.samples(path, "")
    assert sample.size == sample.image().size == sample.truth().size == (64, 96) and boxes(sample.truth()) == BOXES
    assert np.allclose(coco.boxes(path)["a.jpg"], BOXES)
    assert coco.samples(export(tmp_path, records, turned=True, images=stored), "")[0].image().size == (96, 64)


def test_a_null_size_is_the_images_own_and_results_get_the_sets_category(tmp_path):
    unsized = [IMAGE | {"width": None, "height": None}]
    (sample,) = coco.samples(export(tmp_path, images=unsized, categories=[{"id": 0, "name": "thing"}]), "")
    assert sample.size is None and sample.category_id == 0 and boxes(sample.truth()) == BOXES
    path = export(tmp_path, [{"category_id": 5}], categories=[{"id": 0}, {"id": 5}])
    assert coco.samples(path, "", labelled=False)[0].category_id == 5


@pytest.mark.parametrize(
    "records, content, message, can_propose",
    [
        (None, {"images": [IMAGE, IMAGE | {"id": "7", "file_name": "b.jpg"}]}, "share the id", False),
        (None, {"images": [IMAGE, IMAGE | {"id": 8, "file_name": "night/a.jpg"}]}, "share the file", False),
        (None, {"images": [IMAGE | {"file_name": None}]}, "no `file_name`", False),
        ([{"score": float("nan")}], {"info": {"model_labelled": True}}, "score is nan", True),
        (None, {"annotations": None}, "no `annotations`", True),
        ([{"image_id": 8}], {}, "id 8", True),
        ([{"bbox": [1, 2, 3, 4], "segmentation": []}], {}, "only boxes", True),
        ([{"segmentation": [[1, 2, 3, 4]]}], {}, "only boxes", True),
        ([{"segmentation": [[0.1, 0.1, 0.9, 0.1, 0.5, 1.0]]}], {}, "0 to 1", True),
        ([{"segmentation": [[0, 0, 1e9, 0, 5, 5]]}], {}, "far outside", True),
        ([{"segmentation": RLES[0] | {"counts": [6200, -56]}}], {}, "add up", True),
        ([{"segmentation": RLES[0] | {"counts": RLES[0]["counts"][:-1]}}], {}, "add up", True),
        ([{"segmentation": RLES[0] | {"counts": encode(LABELS[:60] == 1)["counts"].decode()}}], {}, "add up", True),
    ],
)
def test_doubtful_files_get_a_message(tmp_path, records, content, message, can_propose):
    path = export(tmp_path, records, **content)
    with pytest.raises(InputError, match=message):
        coco.samples(path, "")[0].truth()
    if can_propose:
        assert coco.samples(path, "", labelled=False)[0].image().size == (64, 96)


def test_whatever_pycocotools_encodes_fits_its_size():
    random = np.random.default_rng(0)
    for density in (0, 1e-5, 0.01, 0.5, 1):
        rle = encode(random.random((700, 500)) < density)
        assert coco.to_rle(rle, (700, 500)) == rle


def test_a_model_labelled_set_says_what_each_object_is(tmp_path):
    records = [
        {"segmentation": RLES[0], "kind": "stuff", "score": 0.5, "prompt": "point"},
        {"segmentation": RLES[1], "iscrowd": 1},
        {"segmentation": RLES[2], "kind": "part", "score": 0.9, "prompt": "box"},
    ]
    truth = coco.samples(export(tmp_path, records, info={"model_labelled": True}), "")[0].truth()
    assert (truth.kinds, truth.confidences, truth.named) == (["stuff", "part"], [0.5, 0.9], [False, True])
    assert not truth.complete


def test_boxes_leave_out_crowds(tmp_path):
    records = [{"bbox": [1, 2, 3, 4]}, {"bbox": [5, 5, 9, 9], "iscrowd": 1}]
    path = export(tmp_path, records, images=[IMAGE, IMAGE | {"id": 8, "file_name": "b.jpg"}])
    assert coco.boxes(path) == {"a.jpg": [(1, 2, 4, 6)], "b.jpg": []}
