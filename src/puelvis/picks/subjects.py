"""Compares photos by their subject: by whatever tells this site's items apart, such as the dish."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.geometry.projection import unit

if TYPE_CHECKING:
    from puelvis.picks.index import Index

_SAMPLE, _REVIEWS, _REVIEWS_AN_ITEM = 4096, 16_384, 64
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
        self._mean = self.sample.mean(0)
        centred = self.sample - self._mean
        self._covariance = centred.T @ centred / len(centred)

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def scaled(self, direction: FloatArray) -> tuple[FloatArray, float]:
        """Scale a direction of content so that photos spread by 1 along it, and give their mean."""
        spread = np.sqrt(max(direction @ self._covariance @ direction, 1e-12))
        direction = (direction / spread).astype(np.float32)
        return direction, float(self._mean @ direction)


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
