"""Draws docs/images/picks.jpg: first picks on snacks, by the model's score alone and by default.

    python experiments/figures/picks_picture.py SNACKS MODEL LABELS.csv

A photo in which DETR finds a person is cut to 8 by 8 pixels, so that no face is published. As
with `picks_snacks.py`, the first run lists the photos that `label_people.py` must label.
"""

import sys
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from PIL import Image, ImageOps

import puelvis
from puelvis.data.credits import credits_in

USER, ITEMS = "u0077", 7
OUT = Path(__file__).parents[2] / "docs" / "images" / "picks.jpg"


def main(folder: Path, model: Path, path: Path) -> None:
    explainer = puelvis.Explainer.load(model)
    items = explainer.index.items[:ITEMS]
    rows = {
        "The model's\nscore alone": [explainer.explain(USER, i, 1, personal=1)[0] for i in items],
        "Default\npicks": [explainer.explain(USER, item, 1)[0] for item in items],
    }
    labels = pd.read_csv(path, index_col="photo")["person"]
    photos = [pick.photo for picks in rows.values() for pick in picks]
    if labels.reindex(photos).isna().any():
        labels.reindex(labels.index.union(photos)).to_csv(path, index_label="photo")
        sys.exit(f"Run: python experiments/figures/label_people.py {folder} {path}")

    figure, grid = plt.subplots(len(rows), len(items), figsize=(10, 3.75), layout="constrained")
    for (name, picks), line in zip(rows.items(), grid, strict=True):
        line[0].set_ylabel(name, weight="bold")
        for pick, axes in zip(picks, line, strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False)
            image = ImageOps.fit(Image.open(folder / pick.photo).convert("RGB"), (200, 200))
            if labels[pick.photo] > 0:
                image = image.reduce(25).resize(image.size, Image.Resampling.NEAREST)
                box = {"color": "white", "alpha": 0.8}
                axes.text(100, 182, "a stranger, pixelated", ha="center", size=7.5, bbox=box)
            axes.imshow(image)
            author = credits_in(folder)[pick.photo].author
            axes.set_xlabel(textwrap.fill(f"by {author}", 24), size=6.5)
    for item, axes in zip(items, grid[0], strict=True):
        axes.set_title(item, size=10)
    figure.supxlabel(
        f"First picks for the user {USER}. Flickr photos, CC BY 2.0, cropped.",
        size=8,
    )
    figure.savefig(OUT, dpi=110, pil_kwargs={"quality": 82})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
