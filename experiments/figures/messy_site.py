"""Builds a messy site from snacks: bursts, crops and re-uploads of its photos, and junk.

    python experiments/figures/messy_site.py SNACKS OUT [SEED]

The table's columns `shot` and `kind` hold the truth, which the product never reads.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import junk

PER_ITEM, COPIED, JUNK = 60, 0.25, 0.15


def cropped(image: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    left, top = rng.uniform(0, 1 - share, 2) * image.size
    return image.crop((left, top, left + share * image.width, top + share * image.height))


def burst(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The next frame: the hand has moved and turned a little, and the light has changed."""
    moved = cropped(image.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC), 0.92, rng)
    return ImageEnhance.Brightness(moved).enhance(rng.uniform(0.9, 1.1))


COPIES = {
    "burst": burst,
    "crop": lambda image, rng: cropped(image, rng.uniform(0.75, 0.92), rng),
    "re-upload": lambda image, rng: junk.resaved(
        junk.scaled(image, rng.integers(160, 320)), int(rng.integers(40, 80))
    ),
}
SPOILT = {
    "blurred": lambda image, rng: junk.blurred(image, rng.uniform(3, 8)),
    "dark": lambda image, rng: junk.darkened(image, rng.uniform(0.05, 0.2)),
    "tiny": lambda image, rng: junk.scaled(image, rng.integers(24, 64)),
    "screenshot": lambda image, rng: junk.screenshot(rng, image if rng.random() < 0.5 else None),
    "card": lambda image, rng: junk.card(rng),
}


def main(snacks: Path, out: Path, seed: int) -> None:
    rng, rows = np.random.default_rng(seed), []
    table = pd.read_csv(snacks / "triads.csv").sample(frac=1, random_state=seed)
    shown = table.groupby("item").head(PER_ITEM)
    spare = table.drop(shown.index).groupby("item").head(round(JUNK * PER_ITEM))
    users = shown["user"].to_numpy()
    (out / "photos").mkdir(parents=True)

    def add(image: Image.Image, user: str, item: str, shot: str, kind: str) -> None:
        rows.append((user, item, f"photos/{len(rows):05}.jpg", shot, kind))
        image.save(out / rows[-1][2], quality=90)

    for user, item, photo in shown.itertuples(index=False):
        add(image := Image.open(snacks / photo).convert("RGB"), user, item, photo, "original")
        for kind in rng.choice(list(COPIES), rng.integers(1, 4) * (rng.random() < COPIED)):
            author = user if kind == "burst" else rng.choice(users)
            add(COPIES[kind](image, rng), author, item, photo, kind)
    for _, item, photo in spare.itertuples(index=False):
        kind = rng.choice(list(SPOILT))
        spoilt = SPOILT[kind](Image.open(snacks / photo).convert("RGB"), rng)
        add(spoilt, rng.choice(users), item, photo, f"junk: {kind}")
    columns = ["user", "item", "photo", "shot", "kind"]
    pd.DataFrame(rows, columns=columns).to_csv(out / "triads.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
