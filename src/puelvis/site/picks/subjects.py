"""Compares photos by their subject: by whatever tells this site's items apart, such as the dish."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.geometry.projection import unit

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

_SAMPLE, _REVIEWS, _REVIEWS_AN_ITEM = 4096, 16_384, 64
_NEIGHBOURS_AMONG, _BEST_MATCHES = 2048, 0.04
_FLOOR = 0.15
"""What an axis counts for along which items do not differ, against the best one."""


class Subjects:
    """The content axes, weighted by how far different authors' photos of one item agree on them."""

    def __init__(self, index: Index, spreads: FloatArray | None) -> None:
        shown = index.only_shown(np.argsort(index.column("key")))
        shown = shown if len(shown) else np.zeros(1, int)
        self.sample = index.content(shown[:_SAMPLE])
        """The content of a steady sample of the catalogue."""
        photos = _reviews(index, shown)
        agreement, axes = np.linalg.eigh(
            _agreement(unit(index.content(photos)), index.item[photos])
        )
        axes *= np.sqrt(agreement.clip(0) / max(agreement[-1], 1e-9) + _FLOOR)
        # Whitening is partly undone, since a kind of photo shows most in the wide directions.
        self.axes = (axes if spreads is None else spreads[:, None] ** 0.25 * axes).astype(
            np.float32
        )
        self._sampled = self.of(self.sample[:_NEIGHBOURS_AMONG])
        self._mean = self._sampled.mean(0)
        centred = self._sampled - self._mean
        self._covariance = centred.T @ centred / len(centred)
        self._lengths = np.zeros(len(index.item), np.float32)
        """Of each photo's content along the axes; 0 until it is first a candidate."""

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def expanded(self, subject: FloatArray) -> FloatArray:
        """Add the catalogue's best matches, which tell what a few examples have in common."""
        count = max(int(_BEST_MATCHES * len(self._sampled)), 1)
        best = np.argpartition(self._sampled @ subject, -count)[-count:]
        return unit(subject) + unit(self._sampled[best].sum(0))

    def similarity(self, candidates: Candidates, subject: FloatArray) -> FloatArray:
        """Compare each candidate with a subject, in standard deviations of the catalogue."""
        lengths = self._lengths.take(candidates.photos)
        if not lengths.all():
            is_new = lengths == 0
            found = np.linalg.norm(candidates.content[is_new] @ self.axes, axis=1) + 1e-12
            lengths[is_new] = self._lengths[candidates.photos[is_new]] = found
        subject = subject / np.sqrt(max(subject @ self._covariance @ subject, 1e-12))
        return candidates.content @ (self.axes @ subject) / lengths - self._mean @ subject


def _reviews(index: Index, shown: IntArray) -> IntArray:
    """Choose one photo of each author of some items, since one visit's photos agree on anything."""
    reviews = index.item[shown] * len(index.users) + index.author[shown]
    photos = shown[np.sort(np.unique(reviews, return_index=True)[1])]
    items, firsts, item = np.unique(index.item[photos], return_index=True, return_inverse=True)
    by_item = Groups.by(firsts.argsort().argsort()[item], photos, len(items))
    return by_item.values[by_item.positions < _REVIEWS_AN_ITEM][:_REVIEWS]


def _agreement(content: FloatArray, item: IntArray) -> FloatArray:
    """Return the covariance between different photos of one item. The photos come item by item."""
    starts = np.flatnonzero(np.diff(item, prepend=-1))
    sizes = np.diff(starts, append=len(item))
    sums, weights = np.add.reduceat(content, starts), 1 / np.maximum(sizes - 1, 1)
    own = (content * weights.repeat(sizes)[:, None]).T @ content
    return ((sums * weights[:, None]).T @ sums - own) / len(content)
