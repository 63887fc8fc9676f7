import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

from pml_torch import InputError
from pml_torch.data import folder, voc
from pml_torch.data.sample import Truth, decode, encode

BOXES = [(5, 5, 20, 20), (10, 30, 40, 50), (60, 10, 90, 40)]
LABELS = np.zeros((64, 96), np.uint8)
for number, (left, top, right, bottom) in enumerate(BOXES, start=1):
    LABELS[top:bottom, left:right] = number
BINARY = (LABELS > 0).astype("u1") * 255
PAGES = np.stack([number == LABELS for number in (1, 2, 3)]).astype("u1")
RED, GREEN, BLUE, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)


def boxes(truth):
    return sorted((x, y, x + w, y + h) for x, y, w, h in map(coco_mask.toBbox, truth.objects))


def paletted(indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(colours).tobytes())
    return image


def add(root, label, name="a.png", image="a.png", split="val"):
    for kind in ("images", "labels"):
        (root / split / kind).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (96, 64)).save(root / split / "images" / image)
    path = root / split / "labels" / name
    if isinstance(label, Image.Image):
        label.save(path)
    elif name.endswith(".tif"):
        tifffile.imwrite(path, label, photometric="minisblack")
    else:
        path.write_bytes(imagecodecs.png_encode(label))


def first_truth(root):
    return folder.samples(root, "val")[0].truth()


@pytest.mark.parametrize(
    "label, name, note",
    [
        (LABELS.astype("u2") * 3000, "A.png", None),
        (LABELS.astype("i8"), "a_masks.tif", None),
        (LABELS.astype("f4"), "a-label.ome.tif", None),
        (np.dstack([LABELS.astype("u2")] * 3), "a.png.png", None),
        (np.uint16([BLACK, (0, 0, 1), (0, 1, 0), (1, 0, 0)])[LABELS], "a.png", None),
        (np.uint8([(9, 9, 9, 0), (*BLACK, 255), (*RED, 255), (*WHITE, 255)])[LABELS], "a.png", None),
        (paletted((LABELS + 2) % 4, [RED, GREEN, BLACK, BLUE]), "a.png", None),
        (paletted(LABELS, [(68, 1, 84), GREEN, BLACK, BLUE]), "a.png", None),
        (paletted(LABELS, [BLACK]), "a.tif", None),
        (paletted(3 - LABELS, [RED, GREEN, BLUE, WHITE]), "a.png", "white"),
        (np.uint8([WHITE, RED, BLACK, BLUE])[LABELS], "a.png", "white"),
        (np.uint8([(68, 1, 84), RED, GREEN, BLUE])[LABELS], "a.png", "borders"),
        (LABELS.astype("i2") - 1, "a.tif", "borders"),
        (np.where(np.arange(96) > 92, -1, LABELS.astype("i2")), "a.tif", None),
        (BINARY, "a.png", "components"),
        (255 - BINARY, "a.png", "components"),
        (Image.fromarray(LABELS > 0), "a.png", "components"),
        (np.dstack([0 * BINARY] * 3 + [ndimage.gaussian_filter(BINARY, 0.7)]), "a.png", "components"),
        (ndimage.gaussian_filter(BINARY, 0.7), "a.png", "soft edges"),
        (Image.fromarray(BINARY), "a.jpg", "soft edges"),
        (PAGES, "a.tif", "each page"),
        (np.moveaxis(PAGES, 0, 2) * 255, "a.tif", "each page"),
    ],
)
def test_labels_as_users_save_them(label, name, note, tmp_path):
    add(tmp_path, label, name)
    truth = first_truth(tmp_path)
    assert boxes(truth) == BOXES
    assert note in " ".join(truth.notes) if note else not truth.notes


def test_the_set_decides_what_one_label_cannot(tmp_path):
    add(tmp_path, 255 - BINARY)
    for name in "bcd":
        add(tmp_path, LABELS, f"{name}.png", f"{name}.png", "train")
    (close_up,) = first_truth(tmp_path).objects
    assert np.array_equal(decode(close_up), LABELS == 0)
    add(tmp_path, BINARY)
    assert boxes(first_truth(tmp_path)) == [(5, 5, 90, 50)]


def test_a_thin_void_or_gap_between_objects_is_no_soft_edge(tmp_path):
    cells = np.arange(1, 97, dtype="u1").reshape(8, 12).repeat(8, 0).repeat(8, 1)
    for gap in (0, 255):
        cells[::8], cells[:, ::8] = gap, gap
        cells[:8] = 0
        add(tmp_path, paletted(cells, np.arange(768) // 3))
        truth = first_truth(tmp_path)
        assert len(truth.objects) == 84 and np.array_equal(truth.ignored(), cells == 255)


@pytest.mark.parametrize(
    "label, name, message",
    [
        (ndimage.gaussian_filter(LABELS * 80, 0.7), "a.png", "soft edges"),
        (ndimage.gaussian_filter(np.uint8([BLACK, RED, GREEN, BLUE])[LABELS], (0.7, 0.7, 0)), "a.png", "soft edges"),
        (LABELS / 7, "a.tif", "whole numbers"),
        (np.stack([LABELS] * 5), "a.tif", "one object on each"),
        (LABELS[:60], "a.png", "96×64.*96×60"),
        (LABELS, "b.png", "a.png has no label"),
    ],
)
def test_doubtful_labels_get_a_message(label, name, message, tmp_path):
    add(tmp_path, label, name)
    with pytest.raises(InputError, match=message):
        first_truth(tmp_path)


def test_a_label_belongs_to_one_image(tmp_path):
    add(tmp_path, LABELS, "a_mask.png")
    add(tmp_path, LABELS, "a_label.png")
    with pytest.raises(InputError, match="two labels"):
        first_truth(tmp_path)
    add(tmp_path, LABELS, "a.png", "a.jpg")
    with pytest.raises(InputError, match="share the label"):
        first_truth(tmp_path)


def test_a_label_undoes_a_turn_but_is_not_needed_for_proposing(tmp_path):
    add(tmp_path, LABELS, image="a.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (96, 64)).save(tmp_path / "val/images/a.jpg", exif=exif)
    label = tmp_path / "val/labels/a.png"
    for change, size in ((label.touch, (64, 96)), (lambda: label.write_text("x"), (96, 64)), (label.unlink, (96, 64))):
        change()
        assert folder.samples(tmp_path, "val", labelled=False)[0].image().size == size


def test_voc_proposes_for_both_lists_and_scores_the_segmented(tmp_path):
    lists = {"Main/val": "b\r\nc\r\n", "Main/cat_val": "b -1\nc  1\n", "Segmentation/val": "a\nb\n"}
    for name, text in lists.items():
        (tmp_path / "ImageSets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"ImageSets/{name}.txt").write_text(text)
    for split, labelled, ids in (("val", True, "ab"), ("val", False, "abc"), ("cat_val", False, "bc")):
        assert [sample.image_id for sample in voc.samples(tmp_path, split, labelled)] == list(ids)
    with pytest.raises(InputError, match="no split cat_val with masks"):
        voc.samples(tmp_path, "cat_val")


def test_masks_from_runs_are_those_of_pycocotools():
    labels = np.random.default_rng(0).integers(1, 6, (13, 7))
    assert Truth.from_labels(labels).objects == [encode(labels == number) for number in range(1, 6)]


def test_a_mask_with_faint_noise_or_one_soft_side_is_still_binary(tmp_path):
    discs = ndimage.distance_transform_edt(BINARY == 0) < 2.5
    Image.fromarray(discs.astype("u1") * 255).save(tmp_path / "best.jpg", quality=100)
    add(tmp_path / "jpeg", np.asarray(Image.open(tmp_path / "best.jpg")))
    assert np.array_equal(sum(map(decode, first_truth(tmp_path / "jpeg").objects)), discs)
    assert len(first_truth(tmp_path / "jpeg").objects) == 3
    frayed = BINARY.copy()
    frayed[4, 5:20] = 100
    add(tmp_path / "frayed", frayed)
    assert boxes(first_truth(tmp_path / "frayed")) == BOXES
    for name, values in {"near": [0, 253, 254, 255], "apart": [0, 1, 2, 255]}.items():
        add(tmp_path / name, np.uint8(values)[LABELS])
        assert not first_truth(tmp_path / name).notes and boxes(first_truth(tmp_path / name)) == BOXES
