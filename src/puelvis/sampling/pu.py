"""The paper's Positive-Unlabelled rule."""

from typing import Literal

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.data.features import CHUNK, Features
from puelvis.data.split import Train
from puelvis.geometry.centroids import Centroids
from puelvis.geometry.style import style_vectors
from puelvis.geometry.vectors import chunks, gather
from puelvis.sampling.base import BELOW_ONE, ThresholdSampler


class PU(ThresholdSampler):
    """A photo is reliable when it is further from the user's centroid than most of their own."""

    percentile = 10.0
    space: Literal["style", "subject"] = "style"
    """Where vectors have stages: compare all of them whitened, or the last alone, as it is.

    The paper's vectors are a last stage. Vectors without stages are always compared as they are.
    """

    def fit(self, train: Train) -> None:
        self._features = whole = train.features
        if whole.stages and self.space == "subject":
            self._features = Features(whole.matrix[:, whole.content], whole.rows)
        elif whole.stages:  # In a plain cosine, the longest stage would decide alone.
            self._features = Features(style_vectors(train).numpy(), train.photos)
        self._lengths = np.empty(len(train), dtype=np.float32)
        for span, vectors in chunks(self._features, train.photos):
            self._lengths[span] = vectors.norm(dim=1).numpy()
        self._centroids = Centroids(self._features, train.by_user)

        own = train.by_user.values[:, None]
        cosines = [self.similarity(train.user[own[s]], own[s]) for s in spans(len(own), CHUNK)]
        cutoffs = train.by_user.percentile(np.concatenate(cosines).ravel(), self.cut)
        self.thresholds = np.minimum(cutoffs, BELOW_ONE)

    def similarity(self, users: IntArray, photos: IntArray) -> FloatArray:
        centroids, vectors = self._centroids.of(users), gather(self._features, photos)
        return (centroids @ vectors.mT).numpy() / self._lengths[photos][:, None, :]
