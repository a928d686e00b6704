"""Each user's centroid, without a table of them all, which can be a third of the features."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from puelvis.core.arrays import Groups, IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.geometry.vectors import chunks, gather

_CELLS_KEPT = 2**24


class Centroids:
    """Keeps the centroids of the users with the most photos, and sums the others' when asked."""

    def __init__(self, features: Features, by_user: Groups) -> None:
        self._features, self._by_user = features, by_user
        kept = np.argsort(-by_user.sizes, kind="stable")[: _CELLS_KEPT // features.width]
        self._row = np.full(len(by_user), -1)
        self._row[kept] = np.arange(len(kept))
        self._table = torch.zeros(len(kept), features.width)
        owners = self._row[by_user.owners]
        photos, rows = by_user.values[owners >= 0], torch.from_numpy(owners[owners >= 0])
        for span, vectors in chunks(features, photos):
            self._table.index_add_(0, rows[span], vectors)
        _normalise(self._table)

    def of(self, users: IntArray) -> Tensor:
        """Return vectors of length 1, of shape (*users.shape, width)."""
        rows = self._row[users.ravel()]
        centroids, others = self._table.numpy().take(rows, axis=0), np.flatnonzero(rows < 0)
        for part in (others[span] for span in spans(len(others), CHUNK // 4)):
            centroids[part] = self._summed(users.ravel()[part]).numpy()
        return torch.from_numpy(centroids).view(*users.shape, self._features.width)

    def _summed(self, users: IntArray) -> Tensor:
        photos, real = self._by_user.padded(users)
        vectors, sizes = gather(self._features, photos[real]), torch.from_numpy(real.sum(1))
        every = torch.arange(len(vectors))
        return _normalise(embedding_bag(every, vectors, sizes.cumsum(0) - sizes, mode="sum"))


def _normalise(vectors: Tensor) -> Tensor:
    return vectors.div_(vectors.norm(dim=1, keepdim=True).clamp_min(1e-30))
