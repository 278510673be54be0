"""The manual's pictures. A page's examples make them, under the names that the page shows."""

import re
import shutil
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.browser import FLAGS

WIDTH = 1080


def collect(page: Path) -> None:
    """`images/NAME.png` is the working folder's `NAME.png`, or else a picture of `NAME/report.html`."""
    for link in re.findall(r"!\[[^]]*\]\(([^)]*images/[^)]*)\)", page.read_text(encoding="utf-8")):
        picture = page.parent / link
        report = Path(picture.stem, "report.html")
        if Path(picture.name).exists():
            save(Image.open(picture.name), picture)
        elif report.exists():
            save(first_screen(report), picture)


def first_screen(report: Path) -> Image.Image:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        tab = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=1.5)
        tab.goto(report.resolve().as_uri())
        height = tab.evaluate("document.querySelector('nav').getBoundingClientRect().top")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": height}
        return Image.open(BytesIO(tab.screenshot(clip=clip, full_page=True)))


def save(picture: Image.Image, path: Path) -> None:
    picture.convert("RGB").quantize(128, dither=Image.Dither.NONE).save(path, optimize=True)
