"""Tells a gain from noise: paired bootstrap intervals over users and seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from torch import Tensor

from puelvis.core.arrays import FloatArray, spans
from puelvis.evaluation import expected
from puelvis.evaluation.expected import Ranks

RESAMPLES = 10_000
LEVEL = 0.05
MEASURES: dict[str, Callable[[Ranks], Tensor]] = {
    "auc": expected.auc,
    "ndcg_at_10": partial(expected.ndcg, k=10),
    "recall_at_10": partial(expected.recall, k=10),
}
JUDGED = ("auc", "ndcg_at_10")
"""The measures that get a verdict."""

Verdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval, and the two-sided p-value of its being zero."""

    mean: float
    low: float
    high: float
    p: float


def values(runs: Sequence[pd.DataFrame], measure: str, prefix: str = "") -> FloatArray:
    """Return shape (seeds, cases), for runs that ranked the same cases."""
    return np.stack([MEASURES[measure](Ranks.of(run, prefix)).numpy() for run in runs])


def estimate(by_seed: FloatArray, cases: pd.DataFrame, average: str = "case") -> Estimate:
    """Bootstrap the mean of (seeds, cases). For a paired comparison, pass the differences.

    A user's cases resemble each other, so whole users are resampled; and seeds, independently.
    """
    user, ids = pd.factorize(cases["user"])
    weights = expected.weights(cases, average)
    totals = np.stack([np.bincount(user, weights * row) for row in by_seed], axis=1)
    mass, seeds = np.bincount(user, weights), len(by_seed)
    mean = float(totals.sum() / mass.sum() / seeds)
    if len(ids) < 2:
        return Estimate(mean, np.nan, np.nan, 1.0)

    rng, means = np.random.default_rng(0), np.empty(RESAMPLES)
    for span in spans(RESAMPLES, 2**21 // len(ids)):
        size = span.stop - span.start
        drawn = rng.integers(len(ids), size=(size, len(ids))) + len(ids) * np.arange(size)[:, None]
        users = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        seed_shares = rng.multinomial(seeds, np.full(seeds, 1 / seeds), size) / seeds
        means[span] = (users @ totals * seed_shares).sum(1) / (users @ mass)
    low, high = np.quantile(means, [LEVEL / 2, 1 - LEVEL / 2])
    rarer_side = min((means <= 0).sum(), (means >= 0).sum())
    return Estimate(
        mean, float(low), float(high), float(min(2 * (rarer_side + 1) / (RESAMPLES + 1), 1))
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false verdict among them stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def verdicts(differences: Sequence[Estimate]) -> list[Verdict]:
    """Judge a family of differences together."""
    return [
        "inconclusive" if p >= LEVEL else "better" if difference.mean > 0 else "worse"
        for difference, p in zip(differences, holm([d.p for d in differences]), strict=True)
    ]
