"""Passes over the training vectors, a chunk at a time: their moments and users' centroids."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from puelvis.core.arrays import Groups, IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.data.split import Train

Transform = Callable[[Tensor], Tensor]

_CELLS_KEPT = 2**24


def gather(features: Features, photos: IntArray) -> Tensor:
    if features.matrix.dtype == np.float16:  # torch widens these many times faster than NumPy.
        return torch.from_numpy(features.as_stored(photos)).float()
    return torch.from_numpy(features[photos])


def chunks(features: Features, photos: IntArray) -> Iterator[tuple[slice, Tensor]]:
    """Yield a span of `photos` and its vectors."""
    for span in spans(len(photos), CHUNK):
        yield span, gather(features, photos[span])


def map_vectors(features: Features, function: Transform) -> Tensor:
    """Apply `function` to every photo's vector, without holding the result twice."""
    result = None
    for span, vectors in chunks(features, np.arange(len(features.rows))):
        part = function(vectors)
        if result is None:
            result = part.new_empty(len(features.rows), *part.shape[1:])
        result[span] = part
    assert result is not None
    return result


def mean_and_spread(train: Train, transform: Transform = torch.clone) -> tuple[Tensor, Tensor]:
    """Return each feature's mean, and the root mean square of the centred features."""
    photos = train.sample
    total = torch.zeros((), dtype=torch.float64)
    for _, vectors in chunks(train.features, photos):
        exact = transform(vectors).double()
        total = total + torch.stack([exact.sum(0), exact.square().sum(0)])
    mean, square = total / len(photos)
    spread = (square - mean.square()).mean().clamp_min(0).sqrt().float()
    return mean.float(), spread if spread > 1e-6 * mean.abs().max() else torch.ones(())


def is_never_negative(train: Train) -> Tensor:
    """Say for each feature whether it could be a pooled ReLU's."""
    lowest = [vectors.amin(0) for _, vectors in chunks(train.features, train.sample)]
    return torch.stack(lowest).amin(0) >= 0


def group_sums(vectors: Tensor, groups: IntArray, count: int) -> Tensor:
    return torch.zeros(count, vectors.shape[1]).index_add_(0, torch.from_numpy(groups), vectors)


class Centroids:
    """Each user's mean vector, at length 1.

    A table of them all could be a third of the features. So it holds only those of the users with
    the most photos, and the others' are summed when they are asked for.
    """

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
            centroids[part] = self._sum_photos(users.ravel()[part]).numpy()
        return torch.from_numpy(centroids).view(*users.shape, self._features.width)

    def _sum_photos(self, users: IntArray) -> Tensor:
        photos, real = self._by_user.padded(users)
        vectors, sizes = gather(self._features, photos[real]), torch.from_numpy(real.sum(1))
        every = torch.arange(len(vectors))
        return _normalise(embedding_bag(every, vectors, sizes.cumsum(0) - sizes, mode="sum"))


def _normalise(vectors: Tensor) -> Tensor:
    return vectors.div_(vectors.norm(dim=1, keepdim=True).clamp_min(1e-30))
