import tracemalloc

import numpy as np
import pytest
import tifffile
import torch
from test_images import assert_shows, read
from torchvision.transforms.functional import normalize, resize, to_tensor

from pml_torch.io.images import read_image


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "dtype, gain, offset",
    [("u2", 257, 0), (">u2", 2, 29000), ("i1", 1, -128), ("i8", 3, -(2**40)), ("f8", 1e-12, 0), ("f4", 1e-4, 0.5)],
)
def test_any_range_shows_the_picture(photo, dtype, gain, offset):
    values = (photo[..., 1].astype(float) * gain + offset).astype(dtype)
    assert_shows(read(values), photo[..., 1])
    assert read_image(values).stretch == ((values.min(), values.max()),)


@pytest.mark.parametrize("bad", [65535, -9999, -3.4e38, np.nan, np.inf])
@pytest.mark.parametrize("where", ["pixel", "scattered", "cluster", "column", "border"])
def test_outliers_do_not_flatten_the_picture(photo, random, bad, where):
    spoilt = random.random(photo.shape[:2]) < 0.01 * (where == "scattered")
    places = {"cluster": np.s_[20:23, 20:23], "column": np.s_[:, 70], "border": np.s_[:30]}
    spoilt[places.get(where, (5, 5))] = True
    assert_shows(read(np.where(spoilt, bad, photo[..., 1] * 4.0))[None, ~spoilt], photo[None, ~spoilt, 1])


@pytest.mark.parametrize("background", ["noise", "rare counts", "uneven", "constant"])
def test_sparse_and_empty_fields_stay_quiet(random, background):
    field = {
        "noise": random.normal(100, 5, (400, 400)),
        "rare counts": random.poisson(0.03, (400, 400)),
        "uneven": random.normal(100, 5, (400, 400)) + np.linspace(0, 20, 400),
        "constant": np.full((400, 400), 100),
    }[background].astype("u2")
    field[9, 9] = 65535 * (background != "constant") or 100
    assert read(field).std() < (20 if background == "uneven" else 4)
    field[200:206, 200:206] += 1000
    pixels = read(field)
    assert pixels[200:206, 200:206].min() > 200 and pixels[20:190].mean() < 40 and pixels[20:190].std() < 10


@pytest.mark.parametrize("where, bad", [(np.s_[5:7, 5:7], 65535), (np.s_[:40], -9999), (np.s_[:40], 65535)])
def test_outliers_do_not_hide_a_few_objects(random, where, bad):
    field = random.normal(100, 5, (400, 400))
    field[200:206, 200:206] += 600
    field[where] = bad
    pixels = read(field)
    assert pixels[200:206, 200:206].min() > 200 and pixels[50:190].max() < 40


def test_a_bright_fill_over_most_of_the_image_neither_flattens_nor_merges(photo):
    tile = np.full((300, 300), 65535, "u2")
    tile[:100, :150] = photo[..., 1].astype("u2") * 4
    pixels = read(tile)[..., 0]
    assert pixels[:100, :150].std() > 0.75 * photo[..., 1].std() and pixels[:100, :150].max() < pixels[-1, -1] - 40


def test_objects_on_a_plain_background_do_not_merge_with_it(photo):
    masked = np.zeros((300, 300), "u2")
    masked[:100, :150] = 5000 + photo[..., 0].astype("u2")
    assert read(masked)[:100, :150].min() > 200


def test_a_weak_channel_is_seen_and_an_empty_one_stays_dark(photo, random):
    strong, weak = photo[..., 0] * 200.0, photo[::-1, :, 1] + 100.0
    pixels = read(np.dstack([strong, weak, random.normal(100, 5, weak.shape)]).astype("u2"))
    assert_shows(pixels[..., :1], photo[..., 0])
    assert_shows(pixels[..., 1:2], photo[::-1, :, 1])
    assert pixels[..., 2].max() < 30
    assert np.array_equal(read(np.stack([strong, weak]))[..., :2], pixels[..., :2])


def test_bytes_as_floats_keep_their_pixels(photo, tmp_path):
    dim = photo // 4 + 30
    tensor = to_tensor(dim)
    tifffile.imwrite(tmp_path / "a.tif", dim / 255, photometric="rgb")
    imagenet = normalize(tensor, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    for source in (tensor, tensor.half(), tensor.bfloat16(), dim / 255, tmp_path / "a.tif", imagenet):
        assert np.array_equal(read(source), dim)
    assert np.array_equal(read(np.ones((5, 9, 3)) * (1, 0.25, 0))[0, 0], (255, 64, 0))
    resized = resize(to_tensor(photo) * 0.8, [64, 96])
    assert torch.equal(read_image(resized).pixels, (resized * 255).round().byte())


def test_a_large_deep_image_is_not_copied_as_floats(photo):
    values = np.tile(photo.astype("u2") * 4, (20, 14, 1))
    tracemalloc.start()
    read_image(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes
