"""The paper's "non-PU" negatives."""

import numpy as np

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.sampling.base import Sampler


class Uniform(Sampler):
    """Any photo by somebody else may serve."""

    def admits(self, users: IntArray, photos: IntArray) -> BoolArray:
        return np.ones(len(users), dtype=bool)
