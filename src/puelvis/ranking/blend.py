"""Step 1, score: blends the visitor's order with the model's score, by the evidence."""

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.ranking.looks import unit
from puelvis.ranking.query import Candidates, Merit

_HALF_TRUSTED = 1
"""A history of so many photos would count half as much as an endless one."""
_SUITS_WELL = 2.0
"""In standard deviations of the score."""
_SHARPNESS = 8
_CELLS_AT_ONCE = 2**22


def weight(photos: IntArray, personal: float) -> FloatArray:
    """Return the share of the model's score, for users known from so many photos."""
    evidence = personal * photos / (photos + _HALF_TRUSTED)
    return evidence / np.maximum(evidence + (1 - personal), 1e-12)


def blend(candidates: Candidates, scores: FloatArray, photos: IntArray, personal: float) -> Merit:
    """Add the standing and the scores, each standardised within its list.

    `photos` is how many each list's user is known from. The sum is put back on the scale of its
    parts, so that a weight of 0 or 1 leaves one of them as it was.
    """
    values, mean, spread = _moments(np.array([candidates.standing, scores]), candidates.is_others)
    values /= spread
    suits = values[1] > 0
    if bend := min(1, 2 * (1 - personal)):
        # Suiting badly costs much, and suiting even better gains little. So the score sorts the
        # list, while the standing decides among the photos at its top.
        values[1] = _SUITS_WELL - np.expm1(bend * np.minimum(_SUITS_WELL - values[1], 8)) / bend
    share = weight(photos, personal)[:, None]
    shares = np.array([1 - share, share])
    mean, spread = np.add.reduce(shares * np.array([mean, spread]), axis=1)
    values *= shares * spread
    return Merit(values[0] + values[1] + mean, spread, suits)


def standardised(values: FloatArray, counts: BoolArray) -> FloatArray:
    centred, _, spread = _moments(values, counts)
    return centred / spread


def likeness_to(liked: FloatArray, looks: FloatArray) -> FloatArray:
    """Stand in for a model that cannot read photos: a soft maximum over the `liked` looks."""
    peaks = np.zeros(looks.shape[:-1])
    for span in spans(len(liked), _CELLS_AT_ONCE // peaks.size):
        peaks += np.exp(_SHARPNESS * (unit(looks) @ unit(liked[span]).T)).sum(-1)
    return np.log(peaks)


def _moments(values: FloatArray, counts: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the centred values, and the mean and spread of those that count in each list."""
    shares = counts / np.maximum(np.add.reduce(counts, axis=1, keepdims=True, dtype=float), 1)
    mean = np.vecdot(values, shares)[..., None]
    centred = values - mean
    return centred, mean, np.sqrt(np.vecdot(centred * shares, centred))[..., None] + 1e-9
