"""Draws docs/images/page.jpg and gallery.jpg, in Chromium.

    python experiments/figures/page_pictures.py RESTAURANTS

The folder is an embedded dataset of invented restaurants, with a truth.csv that gives each photo's
`kind`. Look at both pictures before you publish them: neither may show a stranger's face.
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from PIL import Image, ImageOps
from playwright.sync_api import Browser, Page, sync_playwright

import puelvis

OUT = Path(__file__).resolve().parents[2] / "docs" / "images"
TOPICS = {
    "desserts": ["cake", "ice cream", "doughnut"],
    "salads": ["salad"],
    "fruit": ["strawberry", "orange", "grape", "apple"],
    "waffles": ["waffle"],
    "drinks": ["juice"],
}
DESKTOP, PHONE, HEIGHT, SCALE = "?history=r247&history=r351", "?q=desserts", 822, 1.25
# A card that the picture's edge would cut shows a photo without its credit.
WHOLE_CARDS = """for (const card of document.querySelectorAll(".card"))
    if (card.getBoundingClientRect().bottom > innerHeight) card.style.visibility = "hidden";"""


def train(folder: Path) -> None:
    for name in ("taste", "centroid"):
        puelvis.train(folder, model=name, all_data=True, track=False, out=name)
    truth = pd.read_csv(folder / "truth.csv")
    for name, kinds in TOPICS.items():
        by_kind = truth[truth["kind"].isin(kinds)].groupby("kind")
        puelvis.topic("taste", by_kind.sample(12 // len(kinds), random_state=0)["photo"], name=name)


def opened(browser: Browser, url: str, width: int) -> Page:
    page = browser.new_page(viewport={"width": width, "height": HEIGHT}, device_scale_factor=SCALE)
    page.goto(url, wait_until="networkidle")
    page.evaluate("document.body.style.fontFamily = 'Helvetica, sans-serif'")
    page.evaluate(WHOLE_CARDS)
    return page


def picture(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")


def draw_results(browser: Browser) -> None:
    command = [sys.executable, "-m", "puelvis", "serve", "taste", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            wide, narrow = (
                ImageOps.expand(picture(opened(browser, url + query, width)), 1, "#c8c8c8")
                for query, width in ((DESKTOP, 1160), (PHONE, 375))
            )
        finally:
            server.terminate()
    both = Image.new("RGB", (wide.width + 24 + narrow.width, wide.height), "white")
    both.paste(wide)
    both.paste(narrow, (wide.width + 24, 0))
    both.save(OUT / "page.jpg", quality=82, optimize=True)


def draw_gallery(browser: Browser) -> None:
    out = puelvis.gallery(["taste", "centroid"], out="g.html", user="u0002", item="r047", k=4)
    page = opened(browser, out.resolve().as_uri(), 1240)
    page.locator(".frame:has(input)").nth(3).click()
    picture(page).save(OUT / "gallery.jpg", quality=80, optimize=True)


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), sync_playwright() as playwright:
        train(folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        draw_results(browser)
        draw_gallery(browser)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
