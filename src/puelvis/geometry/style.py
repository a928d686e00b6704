"""Fits the maps from an encoder's vectors to a short one that tells photographers apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from puelvis.core.arrays import BoolArray, IntArray, unit
from puelvis.data.split import Train
from puelvis.geometry.vectors import (
    Transform,
    chunks,
    group_sums,
    is_never_negative,
    map_vectors,
    mean_and_spread,
)
from puelvis.geometry.whitening import mix_stages, square_root, whiten, whiten_stages

WIDTH = 256
_LEAST_SHRINKAGE = 1e-3
_SHRINKAGES = torch.logspace(-1.5, 1.5, 13, dtype=torch.float64)
_WIDE = 2 * WIDTH
"""The number of principal components within which the discriminant is fitted."""
_RIDGES = (6.0, 2.0, 0.7, 0.2)
"""The ridges that are tried, as shares of the mean variance within users."""
_PRIOR = 0.1
"""The share of each variance that is assumed to lie between users."""
_NEAR_THE_TOP = 1.3
"""A pair is a hit when it scores this many standard deviations above strangers: the top tenth."""
_FOLDS = 3
_PHOTOS_AN_ITEM = 8


class Whitening(nn.Module):
    """Maps vectors to their leading principal components, each with variance near one."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, features: int, width: int = WIDTH) -> None:
        super().__init__()
        self.width = min(width, features)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("matrix", torch.eye(features, self.width))

    def fit(
        self, train: Train, transform: Transform = torch.clone, *, personal: bool = False
    ) -> None:
        """Fit to `transform(vectors)`.

        A share of the mean variance, the shrinkage, is added to every variance, so that directions
        that hold only noise are not blown up. It is tiny, unless `personal` asks for the share
        under which a user's reviews resemble each other most.
        """
        photos = train.sample
        mean, spread = mean_and_spread(train, transform)
        covariance = torch.zeros(len(mean), len(mean), dtype=torch.float64)
        for _, vectors in chunks(train.features, photos):
            centred = (transform(vectors) - mean) / spread
            covariance += centred.T @ centred / len(photos)
        variances, axes = principal_axes(covariance)
        variances, axes = variances[: self.width].clamp_min(1e-12), axes[:, : self.width]
        self.mean.copy_(mean)
        self.matrix.copy_(axes / spread)

        floor = _LEAST_SHRINKAGE * variances.mean()
        if personal:
            shared = _shared_by_reviews(train, lambda vectors: self(transform(vectors)), self.width)
            floor = _best_floor(variances, shared)
        damped = variances + floor
        self.matrix.copy_(axes / (damped * (variances / damped).mean()).sqrt() / spread)

    def forward(self, vectors: Tensor) -> Tensor:
        # Under autocast, it would raise the rounding errors with the directions of low variance.
        with torch.autocast(vectors.device.type, enabled=False):
            return whiten(self, vectors)


class Stages(nn.Module):
    """Whitens each stage by itself, and gives all the same length.

    Whitened as one, the narrow early stages, which keep light and colour, would count for little.
    """

    takes_root: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self._columns = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
        self._parts = [Whitening(width) for width in widths]
        self.whitenings = nn.ModuleList(self._parts)
        self.width = sum(part.width for part in self._parts)
        self.register_buffer("takes_root", torch.zeros(len(widths)))

    def fit(self, train: Train) -> None:
        signs, train = is_never_negative(train), train.subsample()
        for stage, part in enumerate(self._parts):
            self.takes_root[stage] = signs[self._columns[stage]].all()
            part.fit(train, partial(self._stage, stage), personal=True)

    def _stage(self, stage: int, vectors: Tensor) -> Tensor:
        return square_root(vectors[:, self._columns[stage]], self.takes_root[stage])

    def forward(self, vectors: Tensor) -> Tensor:
        return whiten_stages(self, vectors)


class Style(nn.Module):
    """The stages, mixed down to the width of a single `Whitening`."""

    mixing: Tensor

    def __init__(self, widths: Sequence[int], *, discriminant: bool = False) -> None:
        super().__init__()
        self.stages, self._discriminant = Stages(widths), discriminant
        self.width = min(WIDTH, self.stages.width)
        self.register_buffer("mixing", torch.eye(self.stages.width, self.width))

    def fit(self, train: Train) -> None:
        self.stages.fit(train)
        self.mixing.copy_(projection(train, self.stages, discriminant=self._discriminant))

    def forward(self, vectors: Tensor) -> Tensor:
        return mix_stages(self, vectors)


def whitening_for(
    features: int, stages: Sequence[int], *, discriminant: bool = False
) -> Whitening | Style:
    return Style(stages, discriminant=discriminant) if stages else Whitening(features)


def style_vectors(train: Train) -> Tensor:
    """Return each training photo's whitened vector, of unit length: (photos, at most 256)."""
    whitening = whitening_for(train.features.width, train.features.stages)
    whitening.fit(train)
    return map_vectors(train.features, lambda vectors: unit(whitening(vectors)))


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


@dataclass(frozen=True)
class _Pairs:
    """Two views of one user a row, which share no photo."""

    left: Tensor
    right: Tensor
    weight: Tensor
    user: IntArray

    def of(self, users: BoolArray) -> "_Pairs":
        kept = users[self.user]
        rows = torch.from_numpy(kept)
        return _Pairs(self.left[rows], self.right[rows], self.weight[rows], self.user[kept])

    def covariance(self) -> Tensor:
        products = self.left.T @ (self.right * self.weight[:, None]) / self.weight.sum()
        return (products + products.T) / 2

    def hits(self, matrix: Tensor, strangers: Tensor) -> Tensor:
        """Return each pair's weighted soft hit, against `strangers` of this covariance."""
        strangers = matrix.T @ strangers @ matrix
        cosines = torch.linalg.vecdot(unit(self.left @ matrix), unit(self.right @ matrix))
        deviations = cosines * strangers.trace() / strangers.norm().clamp_min(1e-12)
        return self.weight * torch.special.ndtr(deviations - _NEAR_THE_TOP)


def projection(train: Train, embed: Transform, *, discriminant: bool) -> Tensor:
    """Return the matrix that narrows `embed(vectors)` to at most `WIDTH` columns of variance one.

    It keeps the principal components. With `discriminant`, it is a regularised linear discriminant
    between users instead, wherever that does better on users whom it was not fitted to.
    """
    photos = train.sample_by_user
    residuals = _residuals(train, embed, photos)
    variances, axes = _eigen(_covariance(residuals))
    total, axes = variances[:_WIDE].diag(), axes[:, :_WIDE]
    matrix = torch.eye(len(total))[:, :WIDTH]
    if discriminant:
        residuals, user = residuals @ axes, train.user[photos]
        pairs = _pairs(residuals, user, train.review[photos])
        if best := _best_option(residuals, user, pairs):
            matrix = next(islice(_options(pairs.covariance(), total), best, None))
    return axes @ matrix / (matrix.T @ total @ matrix).diag().mean().sqrt()


def fit_discriminant(whitening: Whitening, train: Train, transform: Transform) -> None:
    """Fit a wider whitening and its projection. With one stage, they fold into one matrix."""
    wide = Whitening(train.features.width, _WIDE)
    wide.fit(train.subsample(), transform, personal=True)
    narrowing = projection(train, lambda vectors: unit(wide(transform(vectors))), discriminant=True)
    whitening.mean.copy_(wide.mean)
    whitening.matrix.copy_(wide.matrix @ narrowing / wide.width**0.5)


def _best_option(residuals: Tensor, user: IntArray, pairs: _Pairs) -> int:
    """Cross-validate over users, and return a place in `_options`."""
    fold = np.arange(user.max() + 1) % _FOLDS
    if len(np.unique(fold[pairs.user])) < _FOLDS:
        return 0
    found = []
    for held in (fold == number for number in range(_FOLDS)):
        tested, strangers = pairs.of(held), _covariance(residuals[held[user]])
        shared, total = pairs.of(~held).covariance(), _covariance(residuals[~held[user]])
        options = _options(shared, total, share_of_data=1 - 1 / _FOLDS)
        found.append(torch.stack([tested.hits(option, strangers) for option in options]))
    gains = torch.cat([each - each[0] for each in found], dim=1)
    # Only a gain of two standard errors is worth leaving the principal components for.
    return int((gains.sum(1) * (gains.sum(1) > 2 * gains.norm(dim=1))).argmax())


def _options(shared: Tensor, total: Tensor, share_of_data: float = 1) -> Iterator[Tensor]:
    """Yield projections, from the one that ignores what users share to the boldest.

    Each ridge gives two: one evens out what varies within a user, and the other also stresses what
    varies between users.
    """
    yield _eigen(total)[1][:, :WIDTH]
    within, axes = _eigen(total - shared)
    for ridge in _RIDGES:
        whiten = axes / (within + ridge / share_of_data * within.mean()).sqrt()
        between, directions = _eigen(whiten.T @ (shared + _PRIOR * total) @ whiten)
        between, matrix = between[:WIDTH], whiten @ directions[:, :WIDTH]
        yield matrix
        yield matrix * (between / (between + between[: WIDTH // 4].mean()) + _PRIOR).sqrt()


def _covariance(residuals: Tensor) -> Tensor:
    return residuals.T @ residuals / len(residuals)


def _eigen(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variances, all positive and the largest first, and their axes."""
    variances, axes = principal_axes(covariance)
    return variances.clamp_min(1e-8).float(), axes.float()


def _residuals(train: Train, embed: Transform, photos: IntArray) -> Tensor:
    """Embed `photos`, and subtract from each the shrunk mean of its item's reviews."""
    embedded, item = map_vectors(train.features.of(photos), embed), torch.tensor(train.item)
    share = torch.from_numpy(1 / np.bincount(train.review)).float()[train.review, None]
    sums = group_sums(embedded * share[photos], train.item[photos], len(train.by_item))
    # A sample of users holds too few photos of most items to say what is usual for them.
    by_item = train.by_item.shuffled(np.random.default_rng(0))
    more = np.setdiff1d(by_item.values[by_item.positions < _PHOTOS_AN_ITEM], photos)
    for span, vectors in chunks(train.features, more):
        sums.index_add_(0, item[more[span]], embed(vectors) * share[more[span]])
    read = np.concatenate([photos, more])
    reviews = group_sums(share[read], train.item[read], len(sums))
    return embedded.sub_(sums.div_(reviews + 1)[item[photos]])


def _pairs(photos: Tensor, user: IntArray, review: IntArray) -> _Pairs:
    """Pair each photo with the rest of its review, and each review with its user's others.

    The first kind is the weaker evidence of taste, but most users have only one review.
    """
    _, first, review, sizes = np.unique(review, True, True, True)
    reviews = group_sums(photos, review, len(sizes)) / torch.from_numpy(sizes)[:, None]
    left = torch.cat([photos, reviews])
    group = np.concatenate([review, len(sizes) + user[first]])
    members = np.bincount(group)[group]
    weight = np.concatenate([sizes[review] ** -0.5, np.ones(len(sizes))])
    paired = members > 1
    left, group = left[paired], np.unique(group[paired], return_inverse=True)[1]
    right = group_sums(left, group, group.max(initial=0) + 1)[group].sub_(left)
    right /= torch.from_numpy(members[paired] - 1)[:, None]
    authors = np.concatenate([user, user[first]])[paired]
    return _Pairs(left, right, torch.from_numpy(weight[paired]).float(), authors)
