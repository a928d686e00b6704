"""How many altered copies of photos that were taken down stay out, and how many others with them.

    python experiments/figures/takedowns.py SNACKS

SNACKS is embedded. A model gets four fifths of it, and some of its photos are taken down. Their
copies then return under new users, with the last fifth. The baseline is a hash of the file, which
recognises none of them. The thresholds were chosen on other photos, under `fast`.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import puelvis
from puelvis.site.edits.sources import load_model

TAKEDOWNS = 50
ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "saved anew": lambda image: image,
    "resized to 60%": lambda image: ImageOps.scale(image, 0.6),
    "mirrored": ImageOps.mirror,
    "a fifth cut off one side": lambda image: ImageOps.crop(image, (image.width // 5, 0, 0, 0)),
    "a tenth cut off each side": lambda image: ImageOps.crop(
        image, (image.width // 10, image.height // 10)
    ),
}


def write_copies(snacks: puelvis.Dataset, originals: pd.DataFrame, folder: Path) -> pd.DataFrame:
    rows = []
    for photo, item in zip(originals["photo"], originals["item"], strict=True):
        image = Image.open(snacks.folder / photo).convert("RGB")
        for kind, alter in ALTERATIONS.items():
            alter(image).save(folder / (name := f"{len(rows)}.jpg"), quality=70)
            rows.append({"user": f"new {name}", "item": item, "photo": name, "kind": kind})
    (table := pd.DataFrame(rows)).to_csv(folder / "triads.csv", index=False)
    puelvis.embed(folder, encoder=snacks.encoder)
    return table


def main(snacks: puelvis.Dataset, scratch: Path) -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    is_later = np.random.default_rng(1).random(len(snacks)) < 0.2
    earlier, later, model = snacks.subset(~is_later), snacks.subset(is_later), scratch / "model"
    puelvis.train(earlier, model="centroid", all_data=True, track=False, out=model)
    originals = earlier.triads().sample(TAKEDOWNS, random_state=1)
    puelvis.remove_photo(model, originals["photo"])
    copies = write_copies(snacks, originals, scratch)
    for uploads in (puelvis.Dataset.load(scratch), later):
        puelvis.update(model, uploads)
    listed = load_model(model).catalogue["photo"]
    print((~copies["photo"].isin(listed)).groupby(copies["kind"], sort=False).mean().to_string())
    print(f"other uploads left out: {(~later.photo_ids.isin(listed)).sum()} of {len(later)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(puelvis.Dataset.load(sys.argv[1]), Path(folder))
