import numpy as np
import pytest
import torch
from PIL import Image

from pml_torch import InputError
from pml_torch.io import images
from pml_torch.io.images import read_image


def read(image, *size):
    return read_image(image, *size).pixels.permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "mode, name", [("L", "a.png"), ("LA", "a.PNG"), ("P", "é 猫.png"), ("RGBA", "a.webp"), ("CMYK", "a.tif")]
)
def test_modes_read_as_their_rgb(photo, tmp_path, mode, name):
    image = Image.fromarray(photo).convert(mode)
    image.save(tmp_path / name, lossless=True)
    assert np.array_equal(read(tmp_path / name), image.convert("RGB"))


@pytest.mark.parametrize(
    "top, dtype, name",
    [(65535, "u2", "a.png"), (65535, "u2", "a.tif"), (4095, "u2", "a.tif"), (1, "f4", "a.tif"), (255, "f4", "a.tif")],
)
def test_deep_files_read_as_their_bytes(photo, tmp_path, top, dtype, name):
    Image.fromarray((photo[..., 0] / 255 * top).astype(dtype)).save(tmp_path / name)
    assert np.array_equal(read(tmp_path / name), photo[..., [0, 0, 0]])


def test_exif_rotation_yields_only_to_an_annotated_size(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save(tmp_path / "a.jpg", exif=exif)
    stored = np.asarray(Image.open(tmp_path / "a.jpg"))
    assert np.array_equal(read(tmp_path / "a.jpg"), np.rot90(stored, -1))
    assert np.array_equal(read(tmp_path / "a.jpg", (100, 150)), stored)
    with pytest.raises(InputError, match="annotated as 9×7"):
        read(tmp_path / "a.jpg", (7, 9))


@pytest.mark.parametrize(
    "image, message",
    [
        (torch.zeros(3, 9, 3), "first or last"),
        (torch.zeros(2, 3, 9, 9), "not an image"),
        (np.full((9, 9), 200.0), r"\[0, 1\]"),
        (np.zeros((9, 9), int), "uint8"),
    ],
)
def test_ambiguous_arrays_get_a_message(image, message):
    with pytest.raises(InputError, match=message):
        read_image(image)


def test_a_huge_file_is_refused_before_decoding(photo, tmp_path, monkeypatch):
    Image.fromarray(photo).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])  # decoding would fail otherwise
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="1,000 pixels"):
        read_image(tmp_path / "a.png")
