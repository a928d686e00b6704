"""From an encoder's stages to one vector that tells photographers apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

import numpy as np
import torch
from torch import Tensor, nn

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.data.split import Train
from puelvis.geometry.vectors import (
    WIDTH,
    Transform,
    Whitening,
    chunks,
    group_sums,
    is_never_negative,
    mapped,
    principal_axes,
    sample_by_user,
    square_root,
    thinned,
    unit,
)

_WIDE = 2 * WIDTH
"""The principal components among which the directions are sought."""
_RIDGES = (6.0, 2.0, 0.7, 0.2)
"""Shares of the mean variance within users that may be added to each. Less trusts the data more."""
_PRIOR = 0.1
"""The share of any variance that is taken to be the user's, before their pairs are counted."""
_NEAR_THE_TOP = 1.3
"""A pair is found when it scores this many standard deviations above strangers: the top tenth."""
_FOLDS = 3
_PHOTOS_AN_ITEM = 8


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

    def found(self, matrix: Tensor, strangers: Tensor) -> Tensor:
        """Say, up to its weight, whether each pair stands out from strangers of this covariance."""
        strangers = matrix.T @ strangers @ matrix
        cosines = torch.linalg.vecdot(unit(self.left @ matrix), unit(self.right @ matrix))
        deviations = cosines * strangers.trace() / strangers.norm().clamp_min(1e-12)
        return self.weight * torch.special.ndtr(deviations - _NEAR_THE_TOP)


def projection(train: Train, embed: Transform, *, discriminant: bool) -> Tensor:
    """Return the matrix that narrows `embed(vectors)` to at most `WIDTH` columns of variance one.

    It keeps the principal components. With `discriminant`, it is a regularised linear discriminant
    between users instead, wherever that does better on users whom it was not fitted to.
    """
    photos = sample_by_user(train)
    residuals = _less_their_items(train, embed, photos)
    variances, axes = _eigen(_covariance(residuals))
    total, axes = variances[:_WIDE].diag(), axes[:, :_WIDE]
    matrix = torch.eye(len(total))[:, :WIDTH]
    if discriminant:
        residuals, user = residuals @ axes, train.user[photos]
        pairs = _pairs(residuals, user, train.review[photos])
        if best := _best_option(residuals, user, pairs):
            matrix = next(islice(_options(pairs.covariance(), total), best, None))
    return axes @ matrix / (matrix.T @ total @ matrix).diag().mean().sqrt()


def fit_discriminant(whitening: Whitening, train: Train, first: Transform) -> None:
    """Fit a wider whitening and its projection. With one stage, they fold into one matrix."""
    wide = Whitening(train.features.width, _WIDE)
    wide.fit(thinned(train), first, personal=True)
    narrowing = projection(train, lambda vectors: unit(wide(first(vectors))), discriminant=True)
    whitening.mean.copy_(wide.mean)
    whitening.matrix.copy_(wide.matrix @ narrowing / wide.width**0.5)


def _best_option(residuals: Tensor, user: IntArray, pairs: _Pairs) -> int:
    """Cross-validate over users, and return a place in `_options`."""
    fold = np.arange(user.max() + 1) % _FOLDS
    if len(np.unique(fold[pairs.user])) < _FOLDS:
        return 0
    found = []
    for held in (fold == number for number in range(_FOLDS)):
        judged, strangers = pairs.of(held), _covariance(residuals[held[user]])
        shared, total = pairs.of(~held).covariance(), _covariance(residuals[~held[user]])
        options = _options(shared, total, share_of_data=1 - 1 / _FOLDS)
        found.append(torch.stack([judged.found(option, strangers) for option in options]))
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


def _less_their_items(train: Train, embed: Transform, photos: IntArray) -> Tensor:
    """Embed `photos`, and subtract from each the shrunk mean of its item's reviews."""
    embedded, item = mapped(train.features.of(photos), embed), torch.tensor(train.item)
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


class Stages(nn.Module):
    """Whitens each stage by itself, and gives all the same length.

    Whitened as one, the narrow early stages, which keep light and colour, would count for little.
    """

    takes_root: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self._columns = [
            slice(end - n, end) for n, end in zip(widths, accumulate(widths), strict=True)
        ]
        self._parts = [Whitening(width) for width in widths]
        self.whitenings = nn.ModuleList(self._parts)
        self.width = sum(part.width for part in self._parts)
        self.register_buffer("takes_root", torch.zeros(len(widths)))

    def fit(self, train: Train) -> None:
        signs, train = is_never_negative(train), thinned(train)
        for stage, part in enumerate(self._parts):
            self.takes_root[stage] = signs[self._columns[stage]].all()
            part.fit(train, partial(self._rooted, stage), personal=True)

    def _rooted(self, stage: int, vectors: Tensor) -> Tensor:
        return square_root(vectors[:, self._columns[stage]], self.takes_root[stage])

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (photos, features) to (photos, width), with a mean square of one."""
        parts = [unit(part(self._rooted(n, vectors))) for n, part in enumerate(self._parts)]
        return torch.cat(parts, dim=1) * math.sqrt(self.width / len(parts))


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
        return self.stages(vectors) @ self.mixing


def whitening_for(features: int, stages: Sequence[int]) -> Whitening | Style:
    return Style(stages) if stages else Whitening(features)


def style_vectors(train: Train) -> Tensor:
    """Return each training photo's whitened vector, of unit length: (photos, at most 256)."""
    whitening = whitening_for(train.features.width, train.features.stages)
    whitening.fit(train)
    return mapped(train.features, lambda vectors: unit(whitening(vectors)))
