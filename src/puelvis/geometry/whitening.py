"""PCA whitening, so that a few directions of high variance do not decide every similarity."""

import numpy as np
import torch
from torch import Tensor, nn

from puelvis.core.arrays import IntArray
from puelvis.data.train import Train
from puelvis.geometry.vectors import Transform, chunks, group_sums, mean_and_spread, sample, unit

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
