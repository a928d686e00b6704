"""Looks: short vectors that say how alike two photos are, whatever the model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.data.features import Features
from puelvis.geometry.vectors import chunks, gather

WIDTH = 128
_SAMPLE = 8192
_SPARE_AXES, _ROUNDS = 32, 3
_ITEMS_COMPARED, _PHOTOS_COMPARED = 200, 256
_ORDINARY = 0.995
_SHOT_DISTANCE = 0.6
"""Two photos are one shot within this share of the usual distance to another author's nearest."""
_BY_CHANCE = 1e-3
"""In few dimensions unrelated photos meet by chance. The distance shrinks to keep that so rare."""


def unit(vectors: FloatArray) -> FloatArray:
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)[..., None]


def likeness(looks: FloatArray, others: FloatArray) -> FloatArray:
    """Compare (..., n, width) with (..., m, width). For looks of length 1 it is their cosine."""
    dots = looks @ others.mT
    dots -= np.vecdot(looks, looks)[..., None] / 2 - 1
    dots -= np.vecdot(others, others)[..., None, :] / 2
    return dots


@dataclass(frozen=True)
class Space:
    """Maps what a photo shows to its whitened principal components.

    Unwhitened, a few loud directions decide every likeness, and all photos of people agree.
    """

    mean: FloatArray
    """Of the content stage, which is the last columns of a vector."""
    matrix: FloatArray
    """Shape (content, width), scaled so that nearly all photos of the fit are shorter than 1."""
    takes_root: bool
    same_shot: float
    """The likeness above which two photos are one shot."""
    photos: int
    """How many photos the catalogue had at the fit."""

    @classmethod
    def fit(cls, features: Features, item: IntArray, author: IntArray, keys: IntArray) -> Self:
        """`keys` are hashes of the photos' ids, so that a few more photos change no sample much."""
        shuffled = np.argsort(keys)
        sample = gather(features, np.sort(shuffled[:_SAMPLE])).numpy()[:, features.content]
        # Pooled ReLU features are bursty, like counts. Their square root evens them out.
        takes_root = bool(sample.min() >= 0)
        sample = np.sqrt(sample) if takes_root else sample
        mean = sample.mean(0, dtype=np.float64).astype(np.float32)
        matrix = _whitening(centred := sample - mean)
        longest = np.quantile(np.linalg.norm(centred @ matrix, axis=1), _ORDINARY)
        space = cls(mean, matrix / np.float32(longest or 1), takes_root, 1, len(keys))

        by_item = Groups.by(item[shuffled], shuffled, int(item.max()) + 1)
        nearest = []
        for number in dict.fromkeys(item[shuffled[:_ITEMS_COMPARED]].tolist()):
            photos = by_item[number][:_PHOTOS_COMPARED]
            looks = space.of(gather(features, photos).numpy())
            is_other = author[photos, None] != author[photos]
            nearest.append(np.where(is_other, likeness(looks, looks), -np.inf).max(1))
        return replace(space, same_shot=_same_shot(np.concatenate(nearest), space.matrix.shape[1]))

    def of(self, vectors: FloatArray) -> FloatArray:
        """Map the encoder's (photos, features) to looks, which have length 1.

        Only photos far unlike all those of the fit stay longer. Shortened, they would all be alike.
        """
        content = vectors[:, -len(self.mean) :]
        evened = np.sqrt(np.maximum(content, 0)) if self.takes_root else content
        white = (evened - self.mean) @ self.matrix
        return white / np.sqrt(np.vecdot(white, white)).clip(1e-12, 1)[:, None]

    def of_all(self, features: Features) -> FloatArray:
        looks = np.empty((len(features.rows), self.matrix.shape[1]), np.float32)
        for span, vectors in chunks(features, np.arange(len(looks))):
            looks[span] = self.of(vectors.numpy())
        return looks

    def to_encoder(self, direction: FloatArray) -> FloatArray:
        """Express a direction among looks in the encoder's terms, which outlive this fit."""
        return direction @ np.linalg.pinv(self.matrix.astype(float))

    def from_encoder(self, direction: FloatArray) -> FloatArray:
        return unit(direction @ self.matrix).astype(np.float32)


def _whitening(centred: FloatArray) -> FloatArray:
    """Find the leading axes by subspace iteration, which costs far less than all of them do."""
    spread = np.sqrt(np.einsum("nw,nw->w", centred, centred, dtype=np.float64) / len(centred))
    if not spread.any():
        return np.zeros((len(spread), 1), np.float32)
    # A column in other units than the rest must not drown them.
    scale = np.maximum(spread, np.median(spread[spread > 0])).astype(np.float32)
    scaled = centred / scale
    shape = len(scale), min(len(scale), WIDTH + _SPARE_AXES)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(scaled.T @ (scaled @ basis))[0]
    projected = (scaled @ basis).astype(float)
    variances, axes = np.linalg.eigh(projected.T @ projected / len(scaled))
    kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:WIDTH]
    # Wholly whitened, a handful of photos would all be equally far apart.
    damped = variances[kept] + variances[kept].mean() * len(kept) / len(scaled)
    return (basis @ axes[:, kept] / np.sqrt(damped) / scale[:, None]).astype(np.float32)


def _same_shot(nearest: FloatArray, width: int) -> float:
    """`nearest` is each photo's likeness to the nearest of its item by another author, if any."""
    nearest = nearest[nearest > -np.inf]
    # Below the median, since many of a messy site's photos may be copies.
    usual = max(np.quantile(nearest, 0.4), 0) if len(nearest) else 0.5
    share = min(_SHOT_DISTANCE, _BY_CHANCE ** (1 / max(width - 1, 1)))
    return float(min(1 - share**2 * (1 - usual), 1 - 1e-5))
