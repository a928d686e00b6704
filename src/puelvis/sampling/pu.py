"""The paper's Positive-Unlabelled rule (arXiv 2407.06740).

1. C_u is the mean vector of user u's training photos.
2. P_u is the 10th percentile of cos(C_u, v) over u's own photos v.
3. Another user's photo v is a reliable negative for u when cos(C_u, v) <= P_u.

The paper's Eq. 3 prints ">=". Its prose, its figure and its code keep the dissimilar photos.
"""

from typing import Literal

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.data.split import Train
from puelvis.geometry.style import style_vectors
from puelvis.geometry.vectors import Centroids, chunks, gather
from puelvis.sampling.base import Sampler

BELOW_ONE = 1 - 1e-5
"""The highest threshold, so that rounding never admits a copy of a user's only photo."""


class PU(Sampler):
    """Admits a photo that is further from the user's centroid than most of their own."""

    percentile: float = 10.0
    space: Literal["plain", "subject", "style"] = "plain"
    """The paper compares the vectors as they are. Where they have stages, "subject" compares the
    last stage alone, and "style" all of them whitened."""

    def fit(self, train: Train) -> None:
        self.features = self._features_in_space(train)
        lengths = [vectors.norm(dim=1) for _, vectors in chunks(self.features, train.photos)]
        self._lengths = np.concatenate(lengths)

        # Step 1: each user's centroid.
        self.centroids = Centroids(self.features, train.by_user)

        # Step 2: a percentile of the cosines between that centroid and the user's own photos.
        own = train.by_user.values
        cosines = [self.cosine(train.user[own[s]], own[s]) for s in spans(len(own), CHUNK)]
        percentiles = train.by_user.percentile(np.concatenate(cosines), self.percentile)
        self.thresholds = np.minimum(percentiles, BELOW_ONE)

    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        # Step 3: keep what lies at or below the user's threshold.
        return self.cosine(users, photos) <= self.thresholds[users]

    def cosine(self, users: IntArray, photos: IntArray) -> FloatArray:
        """Return cos(C_u, v), pair by pair."""
        centroids, vectors = self.centroids.of(users), gather(self.features, photos)
        dots = (centroids[:, None] @ vectors[:, None].mT).numpy().ravel()
        return dots / self._lengths[photos]  # The centroids have length 1.

    def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Step 3 as one matrix product. `SamplerContract` holds it to `admits`."""
        if type(self).cosine is not PU.cosine:
            return super().admits_grid(users, photos)
        centroids, vectors = self.centroids.of(users), gather(self.features, photos)
        cosines = (centroids @ vectors.mT).numpy() / self._lengths[photos][:, None, :]
        return cosines <= self.thresholds[users][:, :, None]

    def _features_in_space(self, train: Train) -> Features:
        features = train.features
        if self.space == "plain" or not features.stages:
            return features
        if self.space == "subject":
            return Features(features.matrix[:, features.content], features.rows)
        return Features(style_vectors(train).numpy(), train.photos)
