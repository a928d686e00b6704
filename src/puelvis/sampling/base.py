"""What a negative sampler is."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.settings import Settings
from puelvis.data.train import Train

BELOW_ONE = 1 - 1e-5
"""The highest cosine threshold, so that rounding never admits a copy of a user's only photo."""


class Sampler(ABC):
    """Judges negatives. Proposing them, skipping the author and retrying are the batcher's job."""

    percentile: ClassVar[float | None] = None
    """The default of --percentile, for a sampler that uses it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fit(self, train: Train) -> None:  # noqa: B027 (a sampler may have nothing to fit)
        """Learn what `admits` needs. Users and photos are numbered as in `train`."""

    @abstractmethod
    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Say, pair by pair, whether the photo may serve as a negative for the user."""

    def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Judge every pair within each group: (groups, a) and (groups, b) give (groups, a, b).

        Override it where a matrix product is faster than judging pair by pair.
        """
        each_user, each_photo = np.broadcast_arrays(users[:, :, None], photos[:, None, :])
        verdicts = self.admits(each_user.ravel(), each_photo.ravel())
        return np.asarray(verdicts, dtype=bool).reshape(each_user.shape)


class ThresholdSampler(Sampler):
    """Admits the photos whose similarity to a user is at or below that user's threshold."""

    thresholds: FloatArray

    @abstractmethod
    def similarity(self, users: IntArray, photos: IntArray) -> FloatArray:
        """Shapes are those of `admits_grid`."""

    @property
    def cut(self) -> float:
        chosen = self.percentile if self.settings.percentile is None else self.settings.percentile
        assert chosen is not None
        return chosen

    def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
        # The paper's Eq. 3 prints ">="; its prose and its code keep the dissimilar photos.
        return self.similarity(users, photos) <= self.thresholds[users][:, :, None]

    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        return self.admits_grid(users[:, None], photos[:, None])[:, 0, 0]
