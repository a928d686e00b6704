"""Step 1, score: blends the visitor's order with the model's score, by the evidence."""

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.geometry.projection import unit
from puelvis.picks.query import Candidates, Merit

_STEEPEST = 8.0
_SUITS_WELL = 2.0
"""In standard deviations of the score."""
_SHARPNESS = 8
_CELLS_AT_ONCE = 2**22


def weight(photos: IntArray, personal: float) -> FloatArray:
    """Return the share of the model's score, for users known from so many photos.

    Its odds are those of `personal`, times n / (n + 1): one photo counts half as much as many.
    """
    return photos * personal / (photos + (1 - personal))


def blend(candidates: Candidates, scores: FloatArray, photos: IntArray, personal: float) -> Merit:
    """Add the typicality and the scores, each standardised within its list.

    `photos` is how many each list's user is known from. At a `personal` of 1 nothing is added, so
    the scores stay as they are, and a stranger gets the typicality.
    """
    photos = photos[:, None]
    if personal == 1:
        values = np.where(photos, scores, candidates.typicality)
        centred, spread = _centred(values, candidates.is_others)
        return Merit(values, spread, centred > 0)
    both = standardised(np.array([candidates.typicality, scores]), candidates.is_others)
    typicality, suiting = both[0], both[1]
    # Suiting badly costs much, and suiting even better gains little. So the score sorts the list,
    # while the typicality decides among the photos at its top.
    bend = min(1.0, 2 * (1 - personal))
    shortfall = np.expm1(np.minimum(bend * (_SUITS_WELL - suiting), _STEEPEST)) / bend
    pull = (_SUITS_WELL - shortfall - typicality) * weight(photos, personal)
    return Merit(typicality + pull, 1.0, suiting > 0)


def standardised(values: FloatArray, counts: BoolArray) -> FloatArray:
    centred, spread = _centred(values, counts)
    return centred / spread


def similarity_to(liked: FloatArray, embeddings: FloatArray) -> FloatArray:
    """Stand in for a model that cannot read photos: a soft maximum over the `liked` embeddings."""
    peaks = np.zeros(embeddings.shape[:-1])
    for span in spans(len(liked), _CELLS_AT_ONCE // peaks.size):
        peaks += np.exp(_SHARPNESS * (unit(embeddings) @ unit(liked[span]).T)).sum(-1)
    return np.log(peaks)


def _centred(values: FloatArray, counts: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the values less the mean of those that count in each list, and their spread."""
    shares = counts.astype(float)
    shares /= np.maximum(np.add.reduce(shares, axis=1, keepdims=True), 1.0)
    centred = values - np.vecdot(values, shares)[..., None]
    return centred, np.sqrt(np.vecdot(centred * shares, centred) + 1e-18)[..., None]
