"""A few prototypes per user: the directions around which their reviews gather."""

import numpy as np
import torch
from torch import Tensor

from puelvis.core.arrays import FloatArray, Groups, IntArray, spans
from puelvis.data.features import CHUNK
from puelvis.data.split import Train
from puelvis.geometry.vectors import group_sums, unit

MAX_PROTOTYPES = 3
REVIEWS_EACH = 4
_ROUNDS = 4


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
