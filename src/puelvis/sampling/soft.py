"""Positive-Unlabelled learning by degrees: every draw is kept, and the doubtful ones count less."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import expit

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.sampling.base import admit_all
from puelvis.sampling.calibrated import CalibratedPU


class Soft(CalibratedPU):
    """`pu-calibrated` with a slope in place of its step: a photo at the threshold counts half."""

    softness: Annotated[float, Field(gt=0)] = 0.05
    """The width of the slope, as a difference of cosines."""

    admits = admit_all

    def weights(self, users: IntArray, photos: IntArray) -> FloatArray:
        similarity = self.similarity(users[:, None], photos[:, None])[:, 0, 0]
        return expit((self.thresholds[users] - similarity) / self.softness).astype(np.float32)
