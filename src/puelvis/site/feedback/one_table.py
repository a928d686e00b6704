"""Learns a score from one summary of feedback, starting from the score that photos have."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.feedback import observations, personal, regression
from puelvis.site.feedback.regression import Observations

MAX_PHOTOS, MAX_PAIRS = 40_000, 5_000
"""The shared taste has some 200 weights, for which the best-measured photos are plenty."""
_SIGNAL = 0.4
"""What each built-in signal may add or lose, beside 1 for all of the pixels together."""


@dataclass(frozen=True)
class Covariates:
    """The catalogue, as the learner sees it. A photo is its place."""

    item: IntArray
    signals: FloatArray
    """Shape (photos, signals): what is known of a photo besides its pixels."""
    looks: Callable[[IntArray], FloatArray]
    """Gives some photos' embeddings, scaled by `axis_weights`."""

    def spread(self, values: FloatArray) -> float:
        """Return the standard deviation within items."""
        means = np.bincount(self.item, values) / np.bincount(self.item)
        return float(np.sqrt(np.mean((values - means[self.item]) ** 2)))


class Coefficients(NamedTuple):
    """A photo's merit is `base * its score before + signals + looks + its own term`."""

    base: float
    signals: FloatArray
    looks: FloatArray
    own: FloatArray
    """By place."""
    own_variance: FloatArray
    """By place, and last for a photo without feedback."""
    looks_variance: FloatArray
    strength: float
    """The chance that the feedback adds something to the score before."""


def learn(
    photos: Covariates, score: FloatArray, rows: observations.Rows, kind: str
) -> Coefficients:
    seen = observations.pooled(rows, kind, photos.item)
    units = np.array([photos.spread(score), *map(photos.spread, photos.signals.T / _SIGNAL)])
    units[units < 1e-6] = np.inf

    def features(places: IntArray) -> FloatArray:
        known = np.column_stack([score[places], photos.signals[places]]) / units
        return np.hstack([known, photos.looks(places)])

    sample, places = seen.of(_best_measured(seen))
    centred = features(places)
    centred -= (mean := centred.mean(0))
    found = regression.posterior(sample, centred)
    seen, places = seen.of(np.arange(len(seen.value)))
    parts = np.array_split(places, len(places) // MAX_PHOTOS + 1)
    shared = np.vstack([(features(part) - mean) @ found.weights.T for part in parts])
    own, weight = np.zeros(len(score)), np.zeros(len(score) + 1)
    own[places] = regression.own_terms(seen, found, shared)
    weight[places] = seen.weight @ abs(seen.design)
    weights = found.shares @ found.weights
    weights[0] += found.nothing_new * found.base
    known = weights[: len(units)] / units
    return Coefficients(
        float(known[0]),
        known[1:],
        weights[len(units) :],
        own,
        regression.own_variances(found, weight),
        found.variances[len(units) :] * (1 - found.nothing_new),
        1 - found.nothing_new,
    )


def learn_users(
    photos: Covariates, merit: FloatArray, rows: observations.Rows, kind: str
) -> tuple[pd.Index, FloatArray]:
    """Return the users with a taste of their own, and their weights of the looks."""
    merit = merit - merit[rows.photo].mean()
    if kind == "clicks":  # A click rate is relative to its item's.
        own = photos.item[rows.photo]
        sums = np.bincount(own, rows.weight * merit[rows.photo], len(merit))
        weights = np.bincount(own, rows.weight, len(merit))
        merit = merit - (sums / np.maximum(weights, 1e-300))[photos.item]
    return personal.tastes(rows, merit, photos.looks, kind == "clicks")


def _best_measured(seen: Observations) -> IntArray:
    """Choose observations by whole items, as photos are compared within them."""
    if seen.group is None:
        return np.sort(np.argsort(-seen.weight, kind="stable")[:MAX_PAIRS])
    means = np.bincount(seen.group, seen.weight) / np.bincount(seen.group).clip(1)
    is_alone = np.bincount(seen.group) < 2
    return np.sort(np.lexsort((-means[seen.group], is_alone[seen.group]))[:MAX_PHOTOS])
