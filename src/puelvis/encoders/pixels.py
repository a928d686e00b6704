"""What pixels tell of a picture: its flaws, its hash, its colour and where its subject is.

Everything is measured on a grey thumbnail, so a picture counts as it would look in a list.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from puelvis.core.arrays import BoolArray, FloatArray

SIDE = 256
"""The thumbnail's shorter side."""
_FREQUENCIES = np.cos(np.outer(np.arange(1, 9), np.arange(32) + 0.5) * np.pi / 32)
_EVEN_FREQUENCIES = np.cos(np.outer(np.arange(2, 24, 2), np.arange(64) + 0.5) * np.pi / 64)
_SMALL_SIDE, _RIM = 64, 3
_GREY = 10
"""Added to the saturation, so that a grey subject counts too."""
_NOISE = 60
"""The variance of colour below which differences mean nothing."""

Grey = NDArray[np.int16]


class Inspection(NamedTuple):
    flaw: str
    """Tiny, flat, screenshot, dark, washed out or blurred; or "" for an ordinary photo."""
    hash: int
    """64 bits, few of which change when the picture is resized or saved again."""
    turned: int
    """Likewise, and none of which change when it is turned by right angles or mirrored."""


def inspect(picture: Image.Image) -> Inspection:
    scale = min(1, SIDE / min(picture.size), 4 * SIDE / max(picture.size))
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    thumbnail = picture.convert("L").resize(size, Image.Resampling.HAMMING, reducing_gap=3)
    is_tiny = min(size) < 64 or size[0] * size[1] < 120**2
    flaw = "tiny" if is_tiny else _flaw(thumbnail)
    return Inspection(flaw, _hash(thumbnail), _symmetric_hash(thumbnail))


def _hash(thumbnail: Image.Image) -> int:
    """Say which of the 64 coarsest cosine waves are above their median."""
    pixels = np.asarray(thumbnail.resize((32, 32), Image.Resampling.BOX))
    waves = _FREQUENCIES @ pixels @ _FREQUENCIES.T
    return int.from_bytes(np.packbits(waves > np.median(waves)).tobytes())


def _symmetric_hash(thumbnail: Image.Image) -> int:
    """Mirroring leaves the even waves alone, and a quarter turn only swaps across for down."""
    pixels = np.asarray(thumbnail.resize((64, 64), Image.Resampling.BILINEAR))
    waves = _EVEN_FREQUENCIES @ pixels @ _EVEN_FREQUENCIES.T
    both = (waves + waves.T)[np.triu_indices(len(waves))][:64]
    return int.from_bytes(np.packbits(both > np.median(both)).tobytes())


def _flaw(thumbnail: Image.Image) -> str:
    grey = np.asarray(thumbnail).astype(np.int16)
    ranks = grey.size * np.array([0.01, 0.5, 0.99])
    darkest, median, brightest = np.searchsorted(np.cumsum(thumbnail.histogram()), ranks)
    down = np.abs(grey[1:] - grey[:-1])
    change = np.maximum(down[::2, 1:], np.abs(grey[1::2, 1:] - grey[1::2, :-1]))
    # A photo has shading, even one of a small thing on white. A drawing has flats and edges.
    flats, edges = (np.count_nonzero(kind) / change.size for kind in (change <= 2, change > 12))
    shading = 1 - flats - edges
    if brightest < 90 and edges < 0.08 and darkest < brightest:
        return "dark"
    if flats > 0.45 and _lines_of_text(down) * min(edges / max(shading, 0.01), 1.5) >= 5:
        return "screenshot"
    is_plain = flats > 0.85 and (shading < 0.02 or edges > 0.4 * shading)
    if is_plain and not _has_patch((change > 2) & (np.abs(grey[1::2, 1:] - median) > 12)):
        return "flat"
    if darkest > 175:
        return "washed out"
    return "blurred" if _is_blurred(grey, int(brightest - darkest)) else ""


def _has_patch(textured: BoolArray) -> bool:
    """Whether some square is textured nearly all over, as a thing is and words are not.

    `textured` holds every second row.
    """
    shares = Image.fromarray(textured.astype(np.float32)).reduce((8, 4))
    return bool(sliding_window_view(np.asarray(shares), (5, 5)).mean((2, 3)).max() > 0.5)


def _lines_of_text(down: Grey) -> int:
    """Count how often rows of sharp edges follow blank rows, in the left or the right half."""
    counts = []
    for half in np.array_split(down, 2, axis=1):
        edges = (half > 20).mean(1)
        busy = edges[(edges > 0.1) | ((edges <= 0.02) & (half.mean(1) < 2.5))] > 0.1
        counts.append(np.count_nonzero(busy[1:] & ~busy[:-1]))
    return int(max(counts))


def _is_blurred(grey: Grey, contrast: int) -> bool:
    """A few spots where the grey bends sharply are enough, so that a shallow focus passes.

    A shaken photo is smeared in one direction only, so each of four must have them.
    """
    height, width = grey.shape

    def shifted(down: int, right: int) -> Grey:
        return grey[1 + down : height - 1 + down : 2, 1 + right : width - 1 + right]

    def sharp_spots(down: int, right: int) -> int:
        bends = np.abs(shifted(down, right) + shifted(-down, -right) - twice)
        return int(np.count_nonzero(bends >= math.ceil(0.12 * contrast * math.hypot(down, right))))

    twice = 2 * shifted(0, 0)
    return any(sharp_spots(down, right) < 30 for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)))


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
    small = picture.resize((_SMALL_SIDE, _SMALL_SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    red, green, blue = np.asarray(small, np.float32).transpose(2, 0, 1)
    opponents = np.stack([red - green, (red + green) / 2 - blue])
    spread, cast = np.hypot(*opponents.std((1, 2))), np.hypot(*opponents.mean((1, 2)))
    grey = (red + green + blue) / 3
    detail = (np.abs(np.diff(grey)).mean() + np.abs(np.diff(grey, axis=0)).mean()) / 2
    subject = _subject(np.stack([grey, *opponents]))
    return Composition(spread + 0.3 * cast, detail, grey.std(), *subject)


def _subject(colours: FloatArray) -> tuple[float, float]:
    """Return the centre of what is sharp, saturated, and unlike the picture's rim.

    (3, side, side) -> shares of the width and of the height
    """
    sharpness = _halve(np.abs(colours[0] - _blur(colours[0], 0.8)))
    coarse = _halve(colours)
    saturation = np.hypot(*coarse[1:]) + _GREY
    saliency = _blur(sharpness, 2) * _blur(_distance_from_rim(coarse), 1) * _blur(saturation, 1)
    weights = saliency**2 + 1e-3  # A blank picture gets its centre.
    places = (np.arange(len(weights)) + 0.5) / len(weights)
    return weights.sum(0) @ places / weights.sum(), weights.sum(1) @ places / weights.sum()


def _distance_from_rim(colours: FloatArray) -> FloatArray:
    """Add up the Mahalanobis distances from each side's colours, but for the largest."""
    sides = colours[:, :_RIM], colours[:, -_RIM:], colours[..., :_RIM], colours[..., -_RIM:]
    rims = np.stack([side.reshape(3, -1) for side in sides])
    means = rims.mean(2, keepdims=True)
    covariances = (rims - means) @ (rims - means).mT / (rims.shape[2] - 1)
    precisions = np.linalg.inv(covariances + _NOISE * np.eye(3, dtype=np.float32))
    steps = colours.reshape(3, -1) - means
    distances = np.sqrt((precisions @ steps * steps).sum(1))
    distances /= distances.max(1, keepdims=True).clip(1)
    return (distances.sum(0) - distances.max(0)).reshape(colours.shape[1:])


def _blur(square: FloatArray, sigma: float) -> FloatArray:
    kernel = _blur_matrix(len(square), sigma)
    return kernel.T @ square @ kernel


@cache
def _blur_matrix(size: int, sigma: float) -> FloatArray:
    from scipy.ndimage import gaussian_filter1d  # Slow to import, and a server never needs it.

    return gaussian_filter1d(np.eye(size, dtype=np.float32), sigma)


def _halve(maps: FloatArray) -> FloatArray:
    rows = maps[..., ::2, :] + maps[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4
