"""The README's picture of the server's page: python -m benchmarks.screenshot docs/img/server.webp

It shows the demo's pictures, which twindex draws itself, on a desktop and on a phone. It needs Chromium.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import Browser, expect, sync_playwright

import twindex
from benchmarks.server import served
from twindex.drawing import draw_collection

HEIGHT, GAP = 720, 24


def shot(browser: Browser, url: str, width: int, scheme: str) -> Image.Image:
    page = browser.new_page(viewport={"width": width, "height": HEIGHT}, color_scheme=scheme)
    page.goto(url)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    page.wait_for_load_state("networkidle")
    return ImageOps.expand(Image.open(io.BytesIO(page.screenshot())), 1, "#9ba5b5")


def main(target: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        images, index = Path(folder, "images"), Path(folder, "demo.twx")
        draw_collection(images)
        twindex.build(images, index, labels="folders", hasher="lsh", workers=1)
        with served(index) as (url, _), sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            desktop = shot(browser, url, 1120, "light")
            phone = shot(browser, f"{url}/?key=sunset/03.jpg", 360, "dark")
    both = Image.new("RGBA", (desktop.width + GAP + phone.width, desktop.height))
    both.paste(desktop)
    both.paste(phone, (desktop.width + GAP, 0))
    both.save(target, quality=80, method=6)


if __name__ == "__main__":
    main(sys.argv[1])
