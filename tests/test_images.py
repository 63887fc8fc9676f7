import io
import os

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from pml_torch import InputError
from pml_torch.io import image_files as listing
from pml_torch.io import stack, tiff
from pml_torch.io.image_files import image_files
from pml_torch.io.images import read_image
from pml_torch.io.selection import Selection


def read(image, size=None, **selection):
    return read_image(image, size, Selection.of(**selection)).pixels.permute(1, 2, 0).numpy()


def assert_shows(pixels, picture):
    """Up to a stretch that leaves no less contrast."""
    picture = np.broadcast_to(np.atleast_3d(picture), pixels.shape)
    assert np.corrcoef(pixels.ravel(), picture.ravel())[0, 1] > 0.998 and pixels.std() > 0.98 * picture.std()


@pytest.fixture
def deep(photo):
    return photo.astype("u2") * 4


@pytest.mark.parametrize(
    "mode, name, options",
    [
        ("L", "a.png", {}),
        ("LA", "a.PNG", {}),
        ("P", "é 猫.png", {}),
        ("1", "a.png", {}),
        ("P", "a.gif", {}),
        ("RGB", "a.ppm", {}),
        ("RGB", "a.jp2", {}),
        ("RGB", "a.avif", {}),
        ("CMYK", "a.jpg", {}),
        ("RGBA", "a.webp", {"lossless": True}),
        *[(mode, "a.tif", {}) for mode in ("1", "L", "LA", "P", "RGBA", "CMYK")],
        ("RGB", "a.tif", {"compression": "tiff_lzw"}),
        ("RGB", "a.tif", {"compression": "jpeg"}),
        ("YCbCr", "a.tif", {"compression": "jpeg"}),
        ("YCbCr", "a.tif", {"compression": "tiff_lzw"}),  # Pillow 12.1 and before cannot read it uncompressed
        ("1", "a.tif", {"compression": "group4"}),
    ],
)
def test_bytes_read_as_pillow_shows_them(photo, tmp_path, mode, name, options):
    path = tmp_path / name
    Image.fromarray(photo).convert(mode).save(path, **options)
    expected = Image.open(path).convert("RGB")
    with path.open("rb") as file, open(os.open(path, os.O_RDONLY), "rb") as nameless:
        for source in (path, file, nameless, io.BytesIO(path.read_bytes()), Image.open(path)):
            assert np.array_equal(read(source), expected)


@pytest.mark.parametrize(
    "axes, options",
    [
        ("YXC", {"photometric": "rgb", "compression": "lzw", "byteorder": ">"}),
        ("YXC", {"photometric": "rgb", "tile": (32, 32), "bigtiff": True}),
        ("YXC", {"photometric": "minisblack", "planarconfig": "contig"}),
        ("CYX", {"photometric": "minisblack", "planarconfig": "separate"}),
        ("CYX", {"photometric": "rgb", "planarconfig": "separate"}),
        ("CYX", {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("CYX", {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}),
    ],
)
def test_every_tiff_layout_gives_what_its_array_gives(photo, deep, tmp_path, axes, options):
    values = deep if axes == "YXC" else np.moveaxis(deep, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_shows(read(tmp_path / "a.tif"), photo)
    assert np.array_equal(read(tmp_path / "a.tif"), read(values))
    assert np.array_equal(read_image(tmp_path / "a.tif").values, deep)


def test_other_deep_colour_files_keep_their_low_bytes(deep):
    opaque = np.dstack([deep, np.full(deep.shape[:2], 65535, "u2")])
    ppm = b"P6\n150 100\n65535\n" + deep.astype(">u2").tobytes()
    for content in (imagecodecs.png_encode(deep), imagecodecs.png_encode(opaque), imagecodecs.jpeg2k_encode(deep), ppm):
        assert np.array_equal(read_image(io.BytesIO(content)).values, deep)


def test_what_a_tiff_says_of_its_values_is_heeded(photo, deep, tmp_path):
    grey, path = photo[..., 1], tmp_path / "a.tif"
    for values in (255 - grey, 65535 - deep[..., 1]):
        tifffile.imwrite(path, values, photometric="miniswhite")
        assert_shows(read(path), grey)
    values = deep[..., 1].copy()
    values[:60] = 2000
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, "2000")])
    assert_shows(read(path)[60:], grey[60:])
    assert not read(path)[:60].any()


@pytest.mark.parametrize("marked", [0, 1])
def test_thumbnails_and_pyramids_are_not_planes(photo, tmp_path, marked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in (7, 1, 2):
            file.write(photo[::step, ::step], subfiletype=marked * (step > 1), metadata=None)
    assert np.array_equal(read(tmp_path / "a.tif"), photo)


@pytest.mark.parametrize("dialect, memory", [("imagej", 2**28), ("ome", 0)])
def test_a_hyperstack_needs_a_choice(tmp_path, monkeypatch, dialect, memory):
    monkeypatch.setattr(tiff, "MOST_BYTES_IN_MEMORY", memory)
    values, path = np.random.default_rng(0).integers(0, 999, (2, 3, 5, 40, 50), "u2"), tmp_path / "a.tif"
    tifffile.imwrite(path, values, metadata={"axes": "TZCYX"}, **{dialect: True})
    for selection, message in [
        ({}, r"a.tif: .*6 planes.*--plane.*--project"),
        ({"plane": 1}, "5 channels.*--channels"),
        ({"plane": 6}, "--plane 6"),
        ({"plane": 1, "channels": 5}, "--channels 5"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path, **selection)
    planes = np.moveaxis(values.reshape(6, 5, 40, 50), 1, -1)[..., [4, 0]]
    for source in (path, values.reshape(6, 5, 40, 50)):
        assert np.array_equal(read_image(source, None, Selection((4, 0), plane=4)).values, planes[4])
        for method in ("max", "mean", "min"):
            merged = read_image(source, None, Selection((4, 0), project=method)).values
            assert np.allclose(merged, getattr(planes, method)(0))


def test_unnamed_pages_are_planes_or_channels_as_the_user_says(photo, tmp_path):
    for name in ("a.tif", "a.png"):
        first, *rest = Image.fromarray(photo).split()
        first.save(tmp_path / name, save_all=True, append_images=rest)
        with pytest.raises(InputError, match="3 planes"):
            read(tmp_path / name)
        assert np.array_equal(read(tmp_path / name, plane=2), photo[..., [2, 2, 2]])
    assert np.array_equal(read(tmp_path / "a.tif", channels="2,1,0"), photo[..., ::-1])


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_short_bare_stack_is_planes_if_the_user_says_so(tmp_path, count):
    planes = np.random.default_rng(0).integers(0, 999, (count, 40, 50), "u2")
    layout = {"photometric": "rgb", "planarconfig": "separate"} if count > 2 else {}  # as tifffile saves by default
    tifffile.imwrite(tmp_path / "a.tif", planes, **layout)
    for source in (planes, tmp_path / "a.tif"):
        assert np.array_equal(read(source, plane=0), read(planes[0]))
        assert np.array_equal(read(source, project="max"), read(planes.max(0)))
    assert np.array_equal(read(torch.from_numpy(planes[:2]), project="max"), read(planes[:2]))


@pytest.mark.parametrize("channel_axis", [1, 3])
def test_a_bare_stack_with_channels_reads_as_its_array(tmp_path, channel_axis):
    planes = np.random.default_rng(0).integers(0, 999, (6, 40, 50, 2), "u2")
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(planes, 3, channel_axis))
    assert np.array_equal(read_image(tmp_path / "a.tif", None, Selection(project="max")).values, planes.max(0))


def test_each_file_of_an_ome_acquisition_is_its_own_image(photo, tmp_path):
    data = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="1"><UUID FileName="{t}.tif">{t}</UUID></TiffData>' for t in "01"
    )
    sizes = 'SizeX="150" SizeY="100" SizeC="1" SizeZ="1" SizeT="2"'
    image = f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{data}</Pixels></Image>'
    for time in (0, 1):
        xml = f'<?xml version="1.0"?><OME UUID="{time}">{image}</OME>'
        tifffile.imwrite(tmp_path / f"{time}.tif", photo[..., time], description=xml, metadata=None)
    assert np.array_equal(read(tmp_path / "1.tif", plane=0)[..., 0], photo[..., 1])


def test_a_truncated_stack_is_not_taken_for_its_first_plane(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.ones((5, 40, 50), "u2"), imagej=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes()[:10000])
    with pytest.raises(InputError, match="truncated"):
        read(path, project="max")


def test_deep_colour_that_pillow_has_only_opened_keeps_its_low_bytes(deep, tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(tmp_path / "a.tif", deep)
    for name in ("a.png", "a.tif"):
        with Image.open(tmp_path / name) as image:
            assert np.array_equal(read_image(image).values, deep)
            assert np.array_equal(image, deep >> 8)  # its owner can still use it


@pytest.mark.parametrize("count, dtype", [(4, "u1"), (4, "u2"), (6, "u2")])
def test_a_fourth_band_is_not_taken_for_alpha(photo, tmp_path, count, dtype):
    bands = np.dstack([photo, photo[::-1]])[..., :count].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb" if count == 4 else None)
    for source in (bands, tmp_path / "a.tif"):
        with pytest.raises(InputError, match=f"{count} channels"):
            read(source)
        assert np.array_equal(read(source, channels=[3, 1]), read(bands[..., [3, 1]]))


@pytest.mark.parametrize("inks, background", [((0, 0), 255), ((255, 255), 0), ((0, 255), 128)])
def test_transparent_areas_get_a_background_that_shows_the_rest(tmp_path, inks, background):
    drawing = np.zeros((20, 30, 4), "u1")
    drawing[2:8, 2:8], drawing[12:18, 12:28] = (*[inks[0]] * 3, 255), (*[inks[1]] * 3, 255)
    Image.fromarray(drawing).save(tmp_path / "a.png")
    Image.fromarray(drawing).quantize().save(tmp_path / "palette.png")
    Image.fromarray(drawing).convert("LA").save(tmp_path / "a.tif")
    expected = np.where(drawing[..., 3:], drawing[..., :3], background)
    for source in (drawing, drawing / 255, *tmp_path.iterdir()):
        assert np.array_equal(read(source), expected)
    deep = read(io.BytesIO(imagecodecs.png_encode(drawing.astype("u2") * 257))).astype(int)
    assert (abs(deep[drawing[..., 3] > 0] - deep[0, 0]) > 100).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turns_agree_with_pillow(photo, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(photo).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(photo[..., 0].astype("u2")).save(tmp_path / "deep.png", exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", photo, extratags=[(0x0112, "H", 1, orientation)])
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    for name in ("a.png", "deep.png", "a.tif"):
        assert np.array_equal(read_image(tmp_path / name).values[..., 0], upright[..., 0])


def test_a_turn_yields_only_to_an_annotated_size(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save(tmp_path / "a.jpg", exif=exif)
    stored = np.asarray(Image.open(tmp_path / "a.jpg"))
    assert np.array_equal(read(tmp_path / "a.jpg", (150, 100)), np.rot90(stored, -1))
    assert np.array_equal(read(tmp_path / "a.jpg", (100, 150)), stored)
    with pytest.raises(InputError, match="annotated as 9×7"):
        read(tmp_path / "a.jpg", (7, 9))


def test_heic_is_read_upright_or_names_its_extra(photo, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_bytes("RGB", (150, 100), photo.tobytes()).save(
        tmp_path / "a.HEIC", quality=95, exif=exif.tobytes()
    )
    assert np.abs(read(tmp_path / "a.HEIC") - np.rot90(photo, -1).astype(int)).mean() < 5
    monkeypatch.setattr(listing, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="a.HEIC.*`heic` extra"):
        read(tmp_path / "a.HEIC")


@pytest.mark.parametrize(
    "image, message",
    [
        (torch.zeros(3, 9, 3), "first or last"),
        (torch.zeros(2, 3, 9, 9), "not an image"),
        (np.zeros((5, 40, 40)), "5 planes.*--channels"),
        (np.zeros((9, 9), complex), "real numbers"),
        (np.zeros((0, 9)), "between 1 and"),
        (io.StringIO(), "as text"),
        (io.BytesIO(b"hello"), "not an image file"),
    ],
)
def test_what_is_no_one_picture_gets_a_message(image, message):
    with pytest.raises(InputError, match=message):
        read_image(image)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_truncated_and_huge_files_are_named(deep, tmp_path, monkeypatch, name):
    path = tmp_path / name
    Image.fromarray(deep[..., 0]).save(path)
    content = path.read_bytes()
    for length in (0, 6, 12, 40, 400):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=name):
            read_image(path)
    stack.check_size(6936, 9248)
    monkeypatch.setattr(stack, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="1,000 pixels"):  # before decoding, which would fail
        read_image(path)


def test_a_folder_lists_linked_and_unreadable_images_once(tmp_path):
    for name in ("in/z/a.jpg", "in/b.NEF", "in/notes.txt", "in/.hidden/c.jpg", "elsewhere/d.png", "beside.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"in/link": "elsewhere", "in/alias": "in/z", "elsewhere/loop": "in", "in/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = image_files(tmp_path / "in")
    assert [path.relative_to(tmp_path / "in").as_posix() for path in found] == ["b.NEF", "link/d.png", "z/a.jpg"]
    with pytest.raises(InputError, match="b.NEF.*camera RAW"):
        read_image(found[0])


def test_selections_as_users_give_them():
    for channels in ("2,0", "[2, 0]", ["2", "0"], (2, 0), np.array([2, 0]), torch.tensor([2, 0])):
        assert Selection.of(channels, "3") == Selection((2, 0), 3)
    assert Selection.of(0, project="MAX").over(Selection((1, 2), 4)) == Selection((0,), None, "max")
    for bad in ({"channels": "0,1,2,3"}, {"channels": "red"}, {"plane": -1}, {"plane": 1.5}, {"project": "sum"}):
        with pytest.raises(InputError, match=next(iter(bad))):
            Selection.of(**bad)
    with pytest.raises(InputError, match="not both"):
        Selection.of(plane=0, project="max")


def test_a_link_to_a_folder_that_is_away_is_named(tmp_path, caplog):
    (tmp_path / "drive").symlink_to(tmp_path / "away")
    assert image_files(tmp_path) == [] and "drive: the link leads nowhere" in caplog.text
