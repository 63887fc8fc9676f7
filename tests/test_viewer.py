import shutil

import pytest
from playwright.sync_api import sync_playwright

from pml_torch.io.images import read_image
from pml_torch.outputs import viewer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAME = "</script><img src=x onerror=alert(1)> $DATA é.jpg"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
def test_the_page_finds_masks_and_steps_to_the_whole(model, photo, proposals, tmp_path):
    html = viewer.page(NAME, read_image(photo).pixels, proposals, model.prepare(photo).scene, model.networks.energy)
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        assert page.text_content("h1") == NAME and page.locator("img").count() == 0

        scale = page.locator("canvas").bounding_box()["width"] / 150
        page.click("canvas", position={"x": 72.5 * scale, "y": 30.5 * scale})
        rank, _, _, area = page.locator("tr.shown td").all_text_contents()
        assert int(rank) == proposals.label_map()[30, 72]
        page.keyboard.press("ArrowRight")
        assert int(page.locator("tr.shown td").last.text_content()) > int(area)
