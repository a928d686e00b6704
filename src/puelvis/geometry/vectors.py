"""Passes over the training vectors, a chunk at a time: their moments and their whitening."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from puelvis.core.arrays import IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.data.split import Train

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


WIDTH = 256
_LEAST_SHRINKAGE = 1e-3
_SHRINKAGES = torch.logspace(-1.5, 1.5, 13, dtype=torch.float64)


class Whitening(nn.Module):
    """Maps vectors to their leading principal components, each with variance near one."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, features: int, width: int = WIDTH) -> None:
        super().__init__()
        self.width = min(width, features)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("matrix", torch.eye(features, self.width))

    def fit(self, train: Train, first: Transform = torch.clone, *, personal: bool = False) -> None:
        """Fit to `first(vectors)`.

        A share of the mean variance, the shrinkage, is added to every variance, so that directions
        that hold only noise are not blown up. It is tiny, unless `personal` asks for the share
        under which a user's reviews resemble each other most.
        """
        photos = sample(train)
        mean, spread = mean_and_spread(train, first)
        covariance = torch.zeros(len(mean), len(mean), dtype=torch.float64)
        for _, vectors in chunks(train.features, photos):
            centred = (first(vectors) - mean) / spread
            covariance += centred.T @ centred / len(photos)
        variances, axes = principal_axes(covariance)
        variances, axes = variances[: self.width].clamp_min(1e-12), axes[:, : self.width]
        self.mean.copy_(mean)
        self.matrix.copy_(axes / spread)

        floor = _LEAST_SHRINKAGE * variances.mean()
        if personal:
            shared = _shared_by_reviews(train, lambda vectors: self(first(vectors)), self.width)
            floor = _best_floor(variances, shared)
        damped = variances + floor
        self.matrix.copy_(axes / (damped * (variances / damped).mean()).sqrt() / spread)

    def forward(self, vectors: Tensor) -> Tensor:
        # Under autocast, it would raise the rounding errors with the directions of low variance.
        with torch.autocast(vectors.device.type, enabled=False):
            return (vectors - self.mean) @ self.matrix


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variances, the largest first, and their axes as columns, in float64."""
    variances, axes = torch.linalg.eigh(covariance.double())
    return variances.flip(0), axes.flip(1)


def _best_floor(variances: Tensor, shared: Tensor) -> Tensor:
    """Choose what to add to each variance, given how much of it a user's reviews share.

    With weight w on a whitened direction whose reviews correlate by r, two reviews of one user
    score sum(w * r) above two strangers', whose scores spread by |w|. This maximises the ratio.
    """
    floors = _SHRINKAGES * variances.mean()
    separation = unit(variances / (variances + floors[:, None])) @ (shared / variances)
    return floors[separation.argmax()] if separation.max() > 0 else variances.mean()


def _shared_by_reviews(train: Train, project: Transform, width: int) -> Tensor:
    """Sum, per direction, each review times the mean of its user's others, less their items'."""
    firsts, review = train.first_of_review, train.review
    reviews = torch.zeros(len(firsts), width)
    for span, vectors in chunks(train.features, train.photos):
        reviews.index_add_(0, torch.from_numpy(review[span]), project(vectors))
    reviews /= torch.from_numpy(np.bincount(review))[:, None]

    def totals(group: IntArray) -> tuple[Tensor, Tensor]:
        """Return, for each review, the sum and the number of the reviews in its group."""
        sizes = torch.from_numpy(np.bincount(group))
        return group_sums(reviews, group, len(sizes))[group], sizes[group, None]

    sums, sizes = totals(train.item[firsts])
    reviews -= sums.div_(sizes + 1)
    sums, sizes = totals(train.user[firsts])
    return sums.sub_(reviews).div_((sizes - 1).clamp_min(1)).mul_(reviews).sum(0).double()
