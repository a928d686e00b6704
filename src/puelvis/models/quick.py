"""Scores one user's candidates in NumPy, where a request cannot afford torch's overhead.

The work is split by how often it is needed: `terms` once per item, when the model is saved;
`profile` once per user; and `score` for each request.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.models.base import Scorer, Users
from puelvis.models.taste import CELLS_AT_ONCE, SHORTEST, Taste

_FEW = 6
"""So many products with a vector cost less than one with a matrix, for which BLAS copies both."""


class ItemPhotos(NamedTuple):
    """One item's photos, at least one."""

    encoded: FloatArray
    """Shape (photos, width)."""
    terms: FloatArray
    """What `QuickScorer.terms` gave for exactly these photos."""


class QuickScorer:
    """Gives the scores of `Scorer.score`. This one calls it, and so serves any scorer."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def terms(self, encoded: FloatArray) -> FloatArray:
        """Map one item's (photos, width) to a few numbers a photo, which no user changes."""
        return np.empty((len(encoded), 0), np.float32)

    def profile(self, index: int, history: FloatArray, item_means: FloatArray) -> Any:
        """Prepare one user. The arguments are one row of `Users`, without padding."""
        mask = torch.ones(1, len(history), dtype=torch.bool)
        photos, means = torch.tensor(history)[None], torch.tensor(item_means)[None]
        return Users(torch.tensor([index]), photos, mask, means)

    @torch.no_grad()
    def score(self, profile: Any, items: Sequence[ItemPhotos]) -> FloatArray:
        """Return the scores of each item's photos, back to back. A page is best one call."""
        lists = (torch.tensor(item.encoded).float()[None] for item in items)
        scores = [
            self._scorer.score(profile, photos, torch.ones(photos.shape[:2], dtype=torch.bool))[0]
            for photos in lists
        ]
        return torch.cat(scores).numpy()


class _Profile(NamedTuple):
    photos: FloatArray
    """Shape (photos, width): moved away from their items, and of the length of the sharpness."""
    items: FloatArray | None
    """Shaped alike: their items' means, of the length of the focus. None where all count alike."""


class _QuickTaste(QuickScorer):
    def __init__(self, scorer: Taste) -> None:
        with torch.no_grad():
            scalars = map(float, (*scorer.scalars(), scorer.item_focus()))
        self._sharpness, self._scale, self._off_item, self._off_own_item, self._focus = scalars
        self._bias = scorer.bias.detach().numpy()

    def terms(self, encoded: FloatArray) -> FloatArray:
        """Return one over each photo's distance from what is usual for the item, and its bias."""
        usual = self._off_item * encoded.mean(0, dtype=np.float64).astype(np.float32)
        squared = 1 - 2 * (encoded @ usual) + usual @ usual
        return np.column_stack([np.maximum(squared, SHORTEST) ** -0.5, encoded @ self._bias])

    def profile(self, index: int, history: FloatArray, item_means: FloatArray) -> _Profile:
        photos = _of_length(history - self._off_own_item * item_means, self._sharpness)
        if self._focus and len(history) > 1:
            return _Profile(photos, _of_length(item_means, self._focus))
        return _Profile(photos, None)

    def score(self, profile: _Profile, items: Sequence[ItemPhotos]) -> FloatArray:
        if len(items) == 1 and 0 < len(profile.photos) * len(items[0].terms) <= CELLS_AT_ONCE:
            return self._score_one(profile, items[0])
        nearness, bias = np.concatenate([item.terms for item in items]).T
        if not len(profile.photos):
            return bias
        sizes = np.array([len(item.encoded) for item in items])
        ends = sizes.cumsum()
        starts, shares = ends - sizes, (self._off_item / sizes).astype(np.float32)
        weights = _weights(profile, items, sizes)
        nearness, peaks = nearness.copy(), np.zeros(len(bias), np.float32)
        for span in spans(len(weights), CELLS_AT_ONCE // len(bias)):
            dots = _dots(profile.photos[span], items, ends.tolist())
            dots -= (np.add.reduceat(dots, starts, axis=1) * shares).repeat(sizes, axis=1)
            dots *= nearness
            np.exp(dots, out=dots)
            dots *= weights[span].repeat(sizes, axis=1)
            peaks += np.add.reduce(dots)
        return np.log(peaks) * (self._scale / self._sharpness) + bias

    def _score_one(self, profile: _Profile, item: ItemPhotos) -> FloatArray:
        """The same in half the calls, which are nearly all that a single pick costs."""
        dots = profile.photos @ item.encoded.T
        dots -= np.add.reduce(dots, 1, keepdims=True) * (self._off_item / len(item.terms))
        dots *= item.terms[:, 0]
        if profile.items is None:
            peaks = np.add.reduce(np.exp(dots)) / len(dots)
        else:
            total = np.add.reduce(item.encoded)
            weights = np.exp(profile.items @ total / max(float(total @ total), SHORTEST) ** 0.5)
            peaks = weights @ np.exp(dots) / np.add.reduce(weights)
        return np.log(peaks) * (self._scale / self._sharpness) + item.terms[:, 1]


def _dots(photos: FloatArray, items: Sequence[ItemPhotos], ends: list[int]) -> FloatArray:
    """Return (photos, all the items' candidates)."""
    dots = np.empty((len(photos), ends[-1]), np.float32)
    lists = zip(items, [0, *ends], ends, strict=False)
    if len(photos) <= _FEW:
        columns, into = photos[:, :, None], dots[:, :, None]
        for item, start, end in lists:
            np.matmul(item.encoded, columns, out=into[:, start:end])
    else:
        for item, start, end in lists:
            np.matmul(photos, item.encoded.T, out=dots[:, start:end])
    return dots


def _weights(profile: _Profile, items: Sequence[ItemPhotos], sizes: IntArray) -> FloatArray:
    """Return (photos, items): how much each of the user's photos counts for each item."""
    if profile.items is None:
        return np.full((len(profile.photos), len(items)), 1 / len(profile.photos), np.float32)
    ones = np.ones(sizes.max(), np.float32)
    sums = np.array([ones[: len(item.encoded)].dot(item.encoded) for item in items])
    weights = np.exp(profile.items @ _of_length(sums, 1).T)
    return weights / np.add.reduce(weights)


def _of_length(vectors: FloatArray, length: float) -> FloatArray:
    return vectors * (length / np.sqrt(np.maximum(np.vecdot(vectors, vectors), SHORTEST)))[:, None]


def quick_scorer(scorer: Scorer) -> QuickScorer:
    """`scorer` is on the CPU, in eval mode. A subclass may score otherwise, so it gets torch."""
    return _QuickTaste(scorer) if type(scorer) is Taste else QuickScorer(scorer)
