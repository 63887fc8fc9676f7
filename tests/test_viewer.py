"""The viewer in Chromium, on hand-made masks."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from drawn import LabelReader, awkward_labels, objects_of
from PIL import Image
from playwright.sync_api import sync_playwright

from pml_torch import Proposals
from pml_torch.cli.main import main
from pml_torch.io.images import read_image
from pml_torch.outputs import viewer
from pml_torch.outputs.cue_maps import CueMap
from pml_torch.outputs.job import Job

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")

NAME = "</script><img src=x onerror=alert(1)> $DATA é.jpg"
SCREENS = {"wide": (1280, 800, 1), "narrow": (320, 560, 2), "zoomed": (427, 240, 3)}
# Ten stripes, 20 pixels wide. The object is stripes 3 and 4; the fourth mask is larger, but does not hold it.
STRIPES = [range(10), [3, 4], [4], [4, 5, 6], [2, 3, 4, 5], [8]] + [range(9)] * 300


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    superpixels = (torch.arange(200, dtype=torch.int32) // 20).repeat(120, 1)
    members = torch.tensor([[stripe in mask for stripe in range(10)] for mask in STRIPES])
    count, image = len(members), read_image(np.full((120, 200, 3), 90, np.uint8))
    scores = torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5, 0.4] + [9e-6] * 300)
    proposals = Proposals(superpixels, members, scores, torch.full((count,), 0.8))
    proposals.kind_indices = torch.tensor([2, 0, 1] + [0] * (count - 3))
    objects, maps = (
        objects_of(proposals[1].label_map().numpy()),
        [CueMap(n, "Bright", np.zeros((6, 10), "u1")) for n in "ab"],
    )
    view = viewer.View(Job(Path(), NAME, 1, "page"), image, objects, objects.table(), proposals, maps)
    path = tmp_path_factory.mktemp("viewer") / "page.html"
    path.write_bytes(viewer.page(SimpleNamespace(view=view)))
    return path


@pytest.fixture
def visit(browser):
    errors, pages = [], []

    def opened(path, screen="wide"):
        width, height, density = SCREENS[screen]
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=density))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not errors


def at(page, x, y):
    """The place on the screen of a pixel of an image of 200×120."""
    box = page.locator("canvas").bounding_box()
    scale = min(box["width"] / 200, box["height"] / 120)
    return box["x"] + box["width"] / 2 + (x - 99.5) * scale, box["y"] + box["height"] / 2 + (y - 59.5) * scale


def shown(page):
    return page.locator("tr.shown td").first.text_content()


def after(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return shown(page)


def colours(page):
    script = "c => [...new Set(new Uint32Array(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer))]"
    return {tuple(value.to_bytes(4, "little")[:3]) for value in page.eval_on_selector("canvas", script)}


@pytest.mark.parametrize("screen", SCREENS)
def test_the_photo_stays_under_the_pointer(visit, striped, screen):
    page = visit(striped, screen)
    assert page.text_content("h1") == NAME and page.locator("img").count() == 0 and page.is_hidden("nav")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.evaluate("scrollTo(0, 60)")
    layout = "[scrollY, document.body.scrollHeight, document.querySelector('canvas').getBoundingClientRect().top]"
    before = page.evaluate(layout)
    for x, mask in ((70, "object 1"), (190, "rank 1"), (170, "rank 6"), (110, "rank 4")):
        page.mouse.move(*at(page, x, 90))
        assert (shown(page), page.evaluate(layout)) == (mask, before)


def test_steps_follow_containment_and_a_click_holds_them(visit, striped):
    page = visit(striped)
    page.mouse.move(*at(page, 90, 60))
    assert [after(page, key) for key in ("ArrowLeft", "ArrowRight", "ArrowRight")] == ["rank 3", "object 1", "rank 5"]
    assert (255, 45, 85) not in colours(page)
    page.mouse.click(*at(page, 90, 60))
    page.mouse.move(*at(page, 170, 10))
    assert shown(page) == "rank 5" and (255, 45, 85) in colours(page)
    page.focus("#layer")
    page.select_option("#layer", "1")
    assert after(page, "ArrowRight") == "rank 7" and page.input_value("#layer") == "1"
    assert (255, 140, 0) in colours(page) and (255, 255, 255) not in colours(page)
    assert "Bright" in page.text_content("#meaning")
    page.keyboard.press("Escape")
    page.mouse.move(*at(page, 171, 10))
    assert shown(page) == "rank 6"


def test_every_mask_at_a_point_is_listed_with_its_kind_and_score(visit, striped):
    page = visit(striped)
    page.mouse.click(*at(page, 90, 60))
    assert page.locator("tbody tr").nth(1).locator("td").all_text_contents() == [
        "rank 1",
        "stuff",
        "0.80",
        "0.900",
        "24000",
    ]
    page.eval_on_selector("#list", "list => list.scrollTop = list.scrollHeight")
    page.click("text=rank 306")
    assert "rank 306: kind\xa0object, score\xa09.0e-6" in page.text_content("#details")


def test_a_folder_has_an_index_and_masks_are_saved_at_full_size(visit, tmp_path, monkeypatch):
    monkeypatch.setattr("pml_torch.cli.segment.Model", LabelReader)
    labels = awkward_labels()
    (tmp_path / "in/sub #1").mkdir(parents=True)
    for name in ("index.png", "sub #1/<b> 50%.png"):  # in two runs
        Image.fromarray(labels.astype(np.uint8)).save(tmp_path / "in" / name)
        assert main(["segment", str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--format", "html"]) == 0
    page = visit(tmp_path / "out/index.page.html")
    assert page.get_attribute("#previous", "href") is None and page.is_hidden("#part")
    page.click("#next")
    page.wait_for_selector("body[data-ready] h1:text('50%')")
    assert page.text_content("#count") == "8 objects" and page.locator("tbody tr").count() == 8
    page.mouse.click(*at(page, 168, 45))
    page.keyboard.press("+")
    with page.expect_download() as download:
        page.click("#download")
    assert (np.array(Image.open(download.value.path()).convert("L")) == 255 * (labels == 2)).all()
    page.mouse.move(*at(page, 100, 60))  # zoomed in, this is at 150, 45; the drag brings the inner disc to it
    page.mouse.down()
    page.mouse.move(*at(page, 120, 60))
    page.mouse.up()
    page.mouse.click(*at(page, 100, 60))
    assert shown(page) == "object 3"
    page.click("#index")
    page.wait_for_url("**/index.html")
    assert page.locator("a span").all_text_contents() == ["index.png", "sub #1/<b> 50%.png"]
