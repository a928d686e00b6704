"""Simple pictures for a synthetic city: a shape and colour per subject, a backdrop per item."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from puelvis.core.arrays import IntArray

_COLOURS = ["#d1495b", "#edae49", "#00798c", "#66a182", "#6f4e9c", "#2e4057"]
_CORNERS = [40, 3, 4, 6]
_SIZE = 128


def draw_pictures(folder: Path, paths: Iterable[str], subjects: IntArray, items: IntArray) -> None:
    from PIL import Image, ImageDraw

    (folder / "photos").mkdir()
    rng = np.random.default_rng(0)
    for path, subject, item in zip(paths, subjects, items, strict=True):
        picture = Image.new("RGB", (_SIZE, _SIZE), f"hsl({item * 47 % 360}, 35%, 88%)")
        x, y = (_SIZE * rng.uniform(0.44, 0.56, 2)).tolist()
        plate = _SIZE * rng.uniform(0.34, 0.42)
        pen = ImageDraw.Draw(picture)
        pen.circle((x, y), plate, fill="white")
        pen.regular_polygon(
            (x, y, plate * 0.72),
            _CORNERS[subject % len(_CORNERS)],
            rotation=rng.uniform(-20, 20),
            fill=_COLOURS[(subject + subject // 12) % len(_COLOURS)],
        )
        picture.save(folder / path)
