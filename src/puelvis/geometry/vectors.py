"""Passes over the training vectors, a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from puelvis.core.arrays import IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.data.train import Train

Transform = Callable[[Tensor], Tensor]

SAMPLE = 40_000
"""Photos enough to estimate a mean or a covariance."""
_PHOTOS_A_USER = 256


def gather(features: Features, photos: IntArray) -> Tensor:
    if features.matrix.dtype == np.float16:  # torch widens these many times faster than NumPy.
        return torch.from_numpy(features.as_stored(photos)).float()
    return torch.from_numpy(features[photos])


def chunks(features: Features, photos: IntArray) -> Iterator[tuple[slice, Tensor]]:
    """Yield a span of `photos` and its vectors."""
    for span in spans(len(photos), CHUNK):
        yield span, gather(features, photos[span])


def mapped(features: Features, function: Transform) -> Tensor:
    """Apply `function` to every photo's vector, without holding the result twice."""
    result = None
    for span, vectors in chunks(features, np.arange(len(features.rows))):
        part = function(vectors)
        if result is None:
            result = part.new_empty(len(features.rows), *part.shape[1:])
        result[span] = part
    assert result is not None
    return result


def sample(train: Train) -> IntArray:
    if len(train) <= SAMPLE:
        return train.photos
    return np.sort(np.random.default_rng(0).choice(len(train), SAMPLE, replace=False))


def sample_by_user(train: Train) -> IntArray:
    """Choose photos user by user, so that pairs stay together. Users of one photo come last."""
    if len(train) <= SAMPLE:
        return train.photos
    rng = np.random.default_rng(0)
    by_user = train.by_user.shuffled(rng)
    photos = by_user.values[by_user.positions < _PHOTOS_A_USER]
    place = rng.random(len(by_user)) + (by_user.sizes < 2)
    return np.sort(photos[np.argsort(place[train.user[photos]], kind="stable")[:SAMPLE]])


def thinned(train: Train) -> Train:
    """Keep only `sample_by_user`, for a fit that would otherwise hold every review in memory."""
    kept = sample_by_user(train)
    user, item, photos = train.user[kept], train.item[kept], train.dataset_photos[kept]
    return replace(
        train, user=user, item=item, features=train.features.of(kept), dataset_photos=photos
    )


def mean_and_spread(train: Train, first: Transform = torch.clone) -> tuple[Tensor, Tensor]:
    """Return each feature's mean, and the root mean square of the centred features."""
    photos = sample(train)
    total = torch.zeros((), dtype=torch.float64)
    for _, vectors in chunks(train.features, photos):
        exact = first(vectors).double()
        total = total + torch.stack([exact.sum(0), exact.square().sum(0)])
    mean, square = total / len(photos)
    spread = (square - mean.square()).mean().clamp_min(0).sqrt().float()
    return mean.float(), spread if spread > 1e-6 * mean.abs().max() else torch.ones(())


def is_never_negative(train: Train) -> Tensor:
    """Say for each feature whether it could be a pooled ReLU's."""
    lowest = [vectors.amin(0) for _, vectors in chunks(train.features, sample(train))]
    return torch.stack(lowest).amin(0) >= 0


def square_root(vectors: Tensor, takes_root: Tensor) -> Tensor:
    """Pooled ReLU features are bursty, like counts. Their square root evens them out."""
    return vectors.clamp_min(0).sqrt_() if takes_root else vectors


def group_sums(vectors: Tensor, groups: IntArray, count: int) -> Tensor:
    return torch.zeros(count, vectors.shape[1]).index_add_(0, torch.from_numpy(groups), vectors)


def unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)
