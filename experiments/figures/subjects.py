"""How often a crop around the subject that `embed` finds keeps it, against a centre crop.

    python experiments/figures/subjects.py SNACKS LABELS.csv

LABELS.csv is from `label_people.py`, so the subjects' boxes are model-labelled. Each is moved off
the centre of an upright photo, which is then cut to 16:9. The figures are from every second photo.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

from puelvis.encoders.pixels import composition
from puelvis.io.images import open_image

BOX, ASPECT, CANVAS = ["left", "top", "right", "bottom"], 16 / 9, (288, 432)
Moved = tuple[Image.Image, float, float]
"""A picture, and the top and the bottom of its subject as shares."""
rng = np.random.default_rng(0)


def pasted(ground: Callable[[Image.Image], Image.Image]) -> Callable[..., Moved]:
    def move(photo: Image.Image, box: np.ndarray) -> Moved:
        subject, canvas = photo.crop(tuple(box * np.tile(photo.size, 2))), ground(photo)
        subject = subject.resize(
            tuple(int(side * 130 / max(subject.size)) for side in subject.size)
        )
        middle = (0.5 + rng.choice([-1, 1]) * rng.uniform(0.15, 0.33)) * canvas.height
        top = int(middle - subject.height / 2)
        canvas.paste(subject, (int(rng.integers(canvas.width - subject.width)), top))
        return canvas, top / canvas.height, (top + subject.height) / canvas.height

    return move


def cut(photo: Image.Image, box: np.ndarray) -> Moved | None:
    """Cut away one side of the real photo, so that a small subject lies near that edge."""
    left, top, right, bottom = box * np.tile(photo.size, 2)
    margin = 0.05 * photo.height
    is_high = top + bottom < photo.height
    start, end = (max(top - margin, 0), photo.height) if is_high else (0, bottom + margin)
    end = min(end, photo.height)
    if bottom - top > 0.55 * (end - start):
        return None
    width = min(max(0.8 * (end - start), right - left), photo.width)
    first = np.clip((left + right - width) / 2, 0, photo.width - width)
    picture = photo.crop((first, start, first + width, end))
    return picture, (top - start) / (end - start), (bottom - start) / (end - start)


MOVES = {
    "pasted on a plain colour": pasted(
        lambda photo: Image.new("RGB", CANVAS, tuple(rng.integers(256, size=3).tolist()))
    ),
    "pasted on its blurred photo": pasted(
        lambda photo: photo.resize(CANVAS).filter(ImageFilter.GaussianBlur(20))
    ),
    "cut from the real photo": cut,
    "the photo as it is": lambda photo, box: (photo, box[1], box[3]),
}


def kept(moved: Moved, centre: float) -> tuple[bool, float]:
    """Return whether the subject's centre is inside the crop, and how much of the subject is."""
    picture, top, bottom = moved
    height = min(picture.width / ASPECT / picture.height, 1)
    start = np.clip(centre - height / 2, 0, 1 - height)
    inside = min(bottom, start + height) - max(top, start)
    return start <= (top + bottom) / 2 <= start + height, max(inside, 0) / (bottom - top)


def main(folder: Path, labels: Path) -> None:
    boxes, rows = pd.read_csv(labels, index_col="photo")[BOX].dropna()[1::2], {}
    for name, move in MOVES.items():
        moved = (
            move(open_image(folder / photo), box.to_numpy()) for photo, box in boxes.iterrows()
        )
        found = [(*kept(m, composition(m[0]).subject_y), *kept(m, 0.5)) for m in moved if m]
        rows[name] = len(found), *np.mean(found, 0)
    columns = ["photos", "centre inside", "share inside", "centre crop: centre", "share"]
    print(pd.DataFrame(rows, columns).T.round(2).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
