"""A Positive-Unlabelled rule that means the same for short and long histories."""

import numpy as np
import torch

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.data.split import Train
from puelvis.geometry.prototypes import Prototypes
from puelvis.geometry.style import style_vectors
from puelvis.sampling.base import BELOW_ONE, ThresholdSampler

PRIOR_REVIEWS = 5
"""A user's own threshold counts as much as the global one once they have this many reviews more."""


class CalibratedPU(ThresholdSampler):
    """Rejects a photo that looks more like the user than most of their own photos do.

    Similarity is the whitened cosine to the user's nearest prototype. Their own photos are measured
    against their *other* reviews, as a stranger's photo would be.
    """

    percentile = 82.0

    def fit(self, train: Train) -> None:
        vectors = style_vectors(train)
        prototypes = Prototypes(train, vectors)
        self._vectors, self._directions = vectors.numpy(), prototypes.directions.numpy()
        self._of_user = prototypes.of_user

        reviews = np.bincount(train.user[train.first_of_review])
        similarity = prototypes.held_out_similarity(vectors, train.by_user.values)
        measured = similarity[reviews[train.by_user.owners] > 1]
        overall = np.percentile(measured, self.cut) if len(measured) else BELOW_ONE
        trust = (reviews - 1) / (reviews - 1 + PRIOR_REVIEWS)
        own = train.by_user.percentile(similarity, self.cut)
        self.thresholds = np.minimum(trust * own + (1 - trust) * overall, BELOW_ONE)

    def similarity(self, users: IntArray, photos: IntArray) -> FloatArray:
        directions = torch.from_numpy(self._directions.take(self._of_user[users], axis=0))
        cosines = directions.flatten(1, 2) @ torch.from_numpy(self._vectors.take(photos, axis=0)).mT
        return cosines.unflatten(1, directions.shape[1:3]).amax(2).numpy()
