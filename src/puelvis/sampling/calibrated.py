"""A Positive-Unlabelled rule that means the same for short and long histories."""

import numpy as np
import torch
from torch import Tensor

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans, unit
from puelvis.data.features import CHUNK
from puelvis.data.split import Train
from puelvis.geometry.style import style_vectors
from puelvis.geometry.vectors import group_sums
from puelvis.sampling.base import Sampler
from puelvis.sampling.pu import BELOW_ONE

MAX_PROTOTYPES = 3
REVIEWS_EACH = 4
_ROUNDS = 4
PRIOR_REVIEWS = 5
"""A user's own threshold counts as much as the global one once they have this many reviews more."""


class CalibratedPU(Sampler):
    """Rejects a photo that looks more like the user than most of their own photos do.

    Similarity is the whitened cosine to the user's nearest prototype. Their own photos are measured
    against their *other* reviews, as a stranger's photo would be.
    """

    percentile: float = 82.0

    def fit(self, train: Train) -> None:
        vectors = style_vectors(train)
        prototypes = Prototypes(train, vectors)
        self._vectors, self._directions = vectors.numpy(), prototypes.directions.numpy()
        self._of_user = prototypes.of_user

        reviews = np.bincount(train.user[train.first_of_review])
        similarity = prototypes.held_out_similarity(vectors, train.by_user.values)
        measured = similarity[reviews[train.by_user.owners] > 1]
        overall = np.percentile(measured, self.percentile) if len(measured) else BELOW_ONE
        trust = (reviews - 1) / (reviews - 1 + PRIOR_REVIEWS)
        own = train.by_user.percentile(similarity, self.percentile)
        self.thresholds = np.minimum(trust * own + (1 - trust) * overall, BELOW_ONE)

    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        return self.similarity(users[:, None], photos[:, None])[:, 0, 0] <= self.thresholds[users]

    def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
        return self.similarity(users, photos) <= self.thresholds[users][:, :, None]

    def similarity(self, users: IntArray, photos: IntArray) -> FloatArray:
        directions = torch.from_numpy(self._directions.take(self._of_user[users], axis=0))
        cosines = directions.flatten(1, 2) @ torch.from_numpy(self._vectors.take(photos, axis=0)).mT
        return cosines.unflatten(1, directions.shape[1:3]).amax(2).numpy()


class Prototypes:
    """Spherical k-means over each user's reviews, for all users at once."""

    def __init__(self, train: Train, vectors: Tensor) -> None:
        """`vectors` has one unit-length row per training photo."""
        self._review = train.review
        self._author = train.user[train.first_of_review]
        by_user = Groups.by(self._author, np.arange(len(self._author)), len(train.by_user))
        counts = np.minimum(-(-by_user.sizes // REVIEWS_EACH), MAX_PROTOTYPES)
        first = np.cumsum(counts) - counts
        self.of_user = first[:, None] + np.arange(MAX_PROTOTYPES) % counts[:, None]
        """Each user's rows of `directions`, shape (users, 3). One with fewer repeats them."""

        self._review_sums = group_sums(vectors, train.review, len(self._author))
        # Reviews are numbered user by user, so `positions` lines up with them.
        self._joined = first[self._author] + by_user.positions % counts[self._author]
        self._sums = group_sums(self._review_sums, self._joined, counts.sum())
        for _ in range(_ROUNDS):
            self._regroup()
        self.directions = unit(self._sums)

    def _regroup(self) -> None:
        directions = unit(self._sums)
        for span in spans(len(self._author), CHUNK):
            own = self.of_user[self._author[span]]
            nearest = (directions[own] @ self._review_sums[span, :, None]).squeeze(-1).argmax(1)
            self._joined[span] = own[np.arange(len(own)), nearest.numpy()]
        self._sums = group_sums(self._review_sums, self._joined, len(self._sums))

    def held_out_similarity(self, vectors: Tensor, photos: IntArray) -> FloatArray:
        """Return each photo's cosine to its author's nearest prototype, less its own review."""
        similarity = np.empty(len(photos), dtype=np.float32)
        for span in spans(len(photos), CHUNK):
            review = self._review[photos[span]]
            own = self.of_user[self._author[review]]
            holds_review = torch.from_numpy(own == self._joined[review, None])[..., None]
            others = self._sums[own] - holds_review * self._review_sums[review][:, None]
            cosines = (unit(others) @ vectors[photos[span]][..., None]).squeeze(-1)
            emptied = others.norm(dim=-1) < 1e-4
            similarity[span] = cosines.masked_fill(emptied, -1).amax(1).numpy()
        return similarity
