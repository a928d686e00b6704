"""Draws the README's picture, docs/images/page.jpg, and with two models gallery.jpg.

    python experiments/figures/page_pictures.py MODEL [OTHER_MODEL]

The model is one of the invented restaurants, with their names, under the default encoder. Each card
shows its photo's credit. Look at the picture before you publish it: it may show no stranger's face.
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import Browser, sync_playwright

import puelvis

OUT = Path(__file__).resolve().parents[2] / "docs" / "images"
DESKTOP, PHONE, HEIGHT, SCALE, GAP = "?history=r247", "?q=strawberries", 770, 1.25, 24
HAS_LOADED = """() => document.querySelector(".card") && [...document.images].every(
    image => image.complete || image.getBoundingClientRect().top > innerHeight)"""
# A card that the picture's edge would cut shows a photo without its credit.
WHOLE_CARDS = """for (const card of document.querySelectorAll(".card"))
    if (card.getBoundingClientRect().bottom > innerHeight) card.style.visibility = "hidden";"""


def screenshot(browser: Browser, url: str, width: int) -> Image.Image:
    page = browser.new_page(viewport={"width": width, "height": HEIGHT}, device_scale_factor=SCALE)
    page.goto(url)
    page.wait_for_function(HAS_LOADED, timeout=120_000)
    page.evaluate("document.body.style.fontFamily = 'Helvetica, sans-serif'")
    page.evaluate(WHOLE_CARDS)
    picture = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
    return ImageOps.expand(picture, 1, "#c8c8c8")


def draw_results(browser: Browser, model: str) -> None:
    command = [sys.executable, "-m", "puelvis", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            wide = screenshot(browser, url + DESKTOP, 1160)
            narrow = screenshot(browser, url + PHONE, 375)
        finally:
            server.terminate()
    both = Image.new("RGB", (wide.width + GAP + narrow.width, wide.height), "white")
    both.paste(wide)
    both.paste(narrow, (wide.width + GAP, 0))
    both.save(OUT / "page.jpg", quality=82, optimize=True)


def draw_gallery(browser: Browser, models: list[str]) -> None:
    page = browser.new_page(viewport={"width": 1240, "height": 822}, device_scale_factor=SCALE)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "gallery.html")
        puelvis.gallery(models, out=file, user="u0002", item="r047", k=4)
        page.goto(file.as_uri())
    page.locator(".frame:has(input)").nth(3).click()
    page.screenshot(path=OUT / "gallery.jpg", quality=80, animations="disabled")


def main(models: list[str]) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        draw_results(browser, models[0])
        if len(models) > 1:
            draw_gallery(browser, models)


if __name__ == "__main__":
    main(sys.argv[1:])
