"""Finds, among the photos of each list's user, the one that is most like each candidate."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.geometry.projection import similarity

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates

_CELLS_AT_ONCE = 2**22


class OwnPhotos(NamedTuple):
    """Shape (lists, photos), or (1, photos) if all lists share one user."""

    photos: IntArray
    """The n-th photo that came with the request is -2 - n."""
    embeddings: FloatArray
    is_real: BoolArray | None = None
    """False for padding, if there is any."""

    @classmethod
    def of(cls, candidates: Candidates, has_projection: bool) -> OwnPhotos:
        index, users, given = candidates.index, candidates.pairs.users, candidates.request.given
        own = index.by_author if has_projection else index.history
        user, *others = set(users.tolist())
        is_real = None
        if others:
            photos, is_real = own.padded(users)
        else:
            photos = (own[user] if user >= 0 else own.values[:0])[None]
        if not given:
            return cls(photos, index.embeddings(photos), is_real)
        embeddings = np.broadcast_to(given.embeddings, (len(photos), *given.embeddings.shape))
        numbers = np.broadcast_to(-2 - np.arange(embeddings.shape[1]), embeddings.shape[:2])
        return cls(
            np.hstack([photos, numbers]),
            np.hstack([index.embeddings(photos), embeddings]),
            None if is_real is None else np.hstack([is_real, numbers < 0]),
        )

    def only(self, kept: BoolArray) -> OwnPhotos:
        return self._replace(is_real=kept if self.is_real is None else kept & self.is_real)

    def nearest(self, embeddings: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the nearest to each of (lists, n, width), and its similarity; or -1 and -inf."""
        (lists, count, _), depth = embeddings.shape, self.photos.shape[1]
        if not depth:
            return np.full((lists, count), -1), np.full((lists, count), -np.inf)
        if count > 1 and lists * count * depth > _CELLS_AT_ONCE:
            halves = map(self.nearest, np.array_split(embeddings, 2, axis=1))
            nearest, near = zip(*halves, strict=True)
            return np.hstack(nearest), np.hstack(near)
        dots = similarity(embeddings, self.embeddings)
        if self.is_real is None:
            return self.photos.take(dots.argmax(2)), np.maximum.reduce(dots, axis=2)
        dots = np.where(self.is_real[:, None], dots, -np.inf)
        photos = np.where(self.is_real, self.photos, -1)
        return np.take_along_axis(photos, dots.argmax(2), axis=1), dots.max(2)
