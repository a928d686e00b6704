"""How colourful and detailed a picture is, and where its subject lies."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from puelvis.core.arrays import FloatArray

_SIDE, _RIM = 64, 3
_GREY = 10
"""Added to the saturation, so that a grey subject counts too."""
_NOISE = 60
"""The variance of colour below which differences mean nothing."""


class Composition(NamedTuple):
    colourfulness: float
    """As Hasler and Süsstrunk define it, in levels of 255."""
    detail: float
    """The mean step in brightness between neighbouring pixels."""
    contrast: float
    """The standard deviation of the brightness."""
    subject_x: float
    subject_y: float


def composition(picture: Image.Image) -> Composition:
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    red, green, blue = np.asarray(small, np.float32).transpose(2, 0, 1)
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    spread, cast = np.hypot(*opponents.std((1, 2))), np.hypot(*opponents.mean((1, 2)))
    grey = (red + green + blue) / 3
    detail = (np.abs(np.diff(grey)).mean() + np.abs(np.diff(grey, axis=0)).mean()) / 2
    subject = _subject(np.stack([grey, *opponents]))
    return Composition(spread + 0.3 * cast, detail, grey.std(), *subject)


def _subject(colours: FloatArray) -> tuple[float, float]:
    """Return the centre of what is sharp, saturated, and unlike the picture's rim.

    (3, _SIDE, _SIDE) -> shares of the width and of the height
    """
    sharpness = _halved(np.abs(colours[0] - gaussian_filter(colours[0], 0.8)))
    coarse = _halved(colours)
    saliency = (
        gaussian_filter(sharpness, 2)
        * gaussian_filter(_unlike_rim(coarse), 1)
        * gaussian_filter(np.hypot(*coarse[1:]) + _GREY, 1)
    )
    weights = saliency**2 + 1e-3  # A blank picture gets its centre.
    places = (np.arange(len(weights)) + 0.5) / len(weights)
    return weights.sum(0) @ places / weights.sum(), weights.sum(1) @ places / weights.sum()


def _unlike_rim(colours: FloatArray) -> FloatArray:
    """Add up the Mahalanobis distances from each side's colours, but for the largest."""
    distances = []
    for side in (colours[:, :_RIM], colours[:, -_RIM:], colours[..., :_RIM], colours[..., -_RIM:]):
        rim = side.reshape(3, -1)
        steps = colours.reshape(3, -1) - rim.mean(1, keepdims=True)
        distance = np.sqrt((np.linalg.inv(np.cov(rim) + _NOISE * np.eye(3)) @ steps * steps).sum(0))
        distances.append(distance / max(distance.max(), 1))
    return (np.sum(distances, 0) - np.max(distances, 0)).reshape(colours.shape[1:])


def _halved(maps: FloatArray) -> FloatArray:
    rows = maps[..., ::2, :] + maps[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4
