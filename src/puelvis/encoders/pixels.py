"""How colourful and detailed a picture is, and where its subject lies."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from puelvis.core.arrays import FloatArray

_SIDE = 64


class Composition(NamedTuple):
    colourfulness: float
    """As Hasler and Süsstrunk define it, in levels of 255."""
    detail: float
    """The mean step in brightness between neighbouring pixels."""
    subject_x: float
    subject_y: float


def composition(picture: Image.Image) -> Composition:
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    red, green, blue = np.asarray(small, np.float32).transpose(2, 0, 1)
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    spread, cast = np.hypot(*opponents.std((1, 2))), np.hypot(*opponents.mean((1, 2)))
    grey = (red + green + blue) / 3
    detail = (np.abs(np.diff(grey)).mean() + np.abs(np.diff(grey, axis=0)).mean()) / 2
    return Composition(float(spread + 0.3 * cast), float(detail), *_subject(grey, opponents))


def _subject(grey: FloatArray, opponents: FloatArray) -> tuple[float, float]:
    return np.nan, np.nan
