"""Leaves out copies of the user's own photos, also those that were uploaded to another item."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.site.picks.filters.near_duplicates import SAME_TURNED_BITS
from puelvis.site.picks.own_photos import OwnPhotos
from puelvis.site.picks.stage import Filter

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

_CELLS_AT_ONCE = 2**20
_PADDING = np.uint64(0x9E3779B97F4A7C15)


class Copies(Filter):
    """Copies are rare, so only the picks are checked, and all candidates once one turns up."""

    name = "copies"

    def load(self, index: Index) -> bool:
        projection, turned = self.model.projection, index.column("turned")
        self._same_shot = projection.same_shot if projection else np.inf
        # An unknown hash is replaced by one that nothing is near. The last stands for padding.
        hashes = np.append(np.where(turned == 0, index.column("key"), turned), _PADDING)
        self._turned = hashes if turned.any() else None
        return True

    def filter(self, candidates: Candidates) -> None:
        candidates.own = OwnPhotos.of(candidates, self.model.projection is not None)
        if "explore" in candidates.request.names:  # A propensity must count on no second try.
            self._drop_all(candidates, candidates.own)

    def rejects_picks(self, candidates: Candidates) -> bool:
        own, photos = candidates.own, candidates.picks["photo"]
        assert own
        candidates.nearest_own = own.nearest(candidates.index.embeddings(photos))
        is_copy = self._copies(photos, candidates.nearest_own[1], own)
        if not np.count_nonzero(is_copy):
            return False
        is_copy &= candidates.is_allowed.take(candidates.cells) & candidates.is_pick
        if not is_copy.any():
            return False
        self._drop_all(candidates, own)
        candidates.is_allowed.put(candidates.cells[is_copy], False)  # Whatever rounding says.
        return True

    def _drop_all(self, candidates: Candidates, own: OwnPhotos) -> None:
        near = own.nearest(candidates.index.embeddings(candidates.photos))[1]
        candidates.is_allowed = candidates.is_allowed & ~self._copies(candidates.photos, near, own)

    def _copies(self, photos: IntArray, near: FloatArray, own: OwnPhotos) -> BoolArray:
        is_copy = near > self._same_shot
        if self._turned is not None and own.photos.size:
            mine = own.photos if own.is_real is None else np.where(own.is_real, own.photos, -1)
            theirs = self._turned.take(np.maximum(mine, -1))[:, None]
            hashes = self._turned.take(photos)[:, :, None]
            for span in spans(theirs.shape[2], _CELLS_AT_ONCE // photos.size):
                bits = np.minimum.reduce(np.bitwise_count(hashes ^ theirs[..., span]), 2)
                is_copy |= bits <= SAME_TURNED_BITS
        return is_copy
