"""Writes what a site with real pictures stores: an embedded dataset, an edited model and an export.

Run it in an empty folder when a format changes, and add the archive beside the older ones, which
must never be rewritten. It downloads the encoder `fast`.
"""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import puelvis

PHOTOS, LATER = 72, 8
OPTIONS = [{}, {"history": ["i1"]}, {"query": "discs"}, {"aspect": "16:9"}, {"liked": ["p03.jpg"]}]


def write_site():
    """Each picture is a shape in its author's colours. Returns the table."""
    rng, number = np.random.default_rng(0), np.arange(PHOTOS)
    user, colours = rng.integers(14, size=PHOTOS), rng.integers(256, size=(14, 2, 3))
    Path("site").mkdir()
    for n in number:
        back, front = map(tuple, np.clip(colours[user[n]] + rng.integers(-30, 30, (2, 3)), 0, 255))
        draw = ImageDraw.Draw(picture := Image.new("RGB", (200, 160), back))
        for left, top in rng.integers(110, size=(4, 2)).tolist():
            [draw.ellipse, draw.rectangle][n % 2]((left, top, left + 60, top + 45), front, "black")
        picture.save(f"site/p{n:02}.jpg", quality=50)
    return pd.DataFrame(
        {
            "user": [f"u{n}" for n in user],
            "item": [f"i{n % 5}" for n in number],
            "photo": [f"p{n:02}.jpg" for n in number],
        }
    )


def embed(table):
    table.to_csv("site/triads.csv", index=False)
    puelvis.embed("site", encoder="fast")


def main(archive):
    table = write_site()
    embed(table[:-LATER])
    puelvis.train("site", all_data=True, epochs=2, dim=8, track=False, out="model")
    embed(table)
    puelvis.update("model", "site")
    puelvis.topic("model", list(table["photo"][:24:2]), name="discs")
    table.assign(rating=table.index * 37 % 7)[["photo", "user", "rating"]].to_csv("marks.csv")
    puelvis.learn("model", "marks.csv", name="editors")
    puelvis.pin("model", ["p12.jpg"])
    for photo in ("p10.jpg", "p11.jpg", "p70.jpg"):
        puelvis.remove_photo("model", [photo])
    puelvis.export("model", out="covers", sizes=["64x36"])

    explainer = puelvis.Explainer.load("model")
    picks = [
        [user, item, options, [[pick.photo, pick.score] for pick in found]]
        for user in ("u3", "visitor")
        for item in sorted(set(table["item"]))
        for options in OPTIONS
        for found in [explainer.explain(user, item, 99, **options)]
    ]
    Path("expected.json").write_text(json.dumps(picks))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("site", "model", "covers", "expected.json"):
            tar.add(name, filter=lambda entry: None if entry.name.endswith("lock") else entry)


if __name__ == "__main__":
    main(sys.argv[1])
