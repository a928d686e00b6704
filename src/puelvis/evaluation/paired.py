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


def estimates(
    series: Sequence[FloatArray], cases: pd.DataFrame, average: str = "case"
) -> list[Estimate]:
    """Bootstrap the mean of each (seeds, cases) array. To compare in pairs, pass differences.

    A user's cases resemble each other, so whole users are resampled; and seeds, independently.
    """
    user, ids = pd.factorize(cases["user"])
    weights = expected.weights(cases, average)
    rows = [np.ones(len(cases)), *(row for by_seed in series for row in by_seed)]
    totals = np.stack([np.bincount(user, weights * row) for row in rows], axis=1)

    rng, sums = np.random.default_rng(0), np.empty((RESAMPLES, len(rows)))
    for span in spans(RESAMPLES, 2**21 // len(ids)):
        size = span.stop - span.start
        drawn = rng.integers(len(ids), size=(size, len(ids))) + len(ids) * np.arange(size)[:, None]
        sums[span] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape) @ totals
    ends = np.cumsum([len(by_seed) for by_seed in series])
    resampled = np.split(sums[:, 1:] / sums[:, :1], ends[:-1], axis=1)
    means = [float(np.average(by_seed.mean(0), weights=weights)) for by_seed in series]
    if len(ids) < 2:
        return [Estimate(mean, np.nan, np.nan, 1.0) for mean in means]
    return [_over_seeds(mean, by_seed) for mean, by_seed in zip(means, resampled, strict=False)]


def _over_seeds(mean: float, resampled: FloatArray) -> Estimate:
    """Finish (resamples, seeds) of resampled users by resampling the seeds."""
    drawn = np.random.default_rng(1).integers(resampled.shape[1], size=resampled.shape)
    means = np.take_along_axis(resampled, drawn, axis=1).mean(1)
    low, high = np.quantile(means, [LEVEL / 2, 1 - LEVEL / 2])
    rarer_side = min((means <= 0).sum(), (means >= 0).sum())
    p = min(2 * (rarer_side + 1) / (RESAMPLES + 1), 1)
    return Estimate(mean, float(low), float(high), float(p))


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


@dataclass(frozen=True)
class Difference:
    """The first of a pair minus the second, in one measure."""

    estimate: Estimate
    verdict: Verdict


def compare(
    pairs: Sequence[tuple[Sequence[pd.DataFrame], Sequence[pd.DataFrame]]], average: str = "case"
) -> list[dict[str, Difference]]:
    """Compare pairs of methods, each given as one table of the same cases per seed."""
    if not pairs:
        return []
    series = [
        values(first, name) - values(second, name) for first, second in pairs for name in JUDGED
    ]
    found = estimates(series, pairs[0][0][0], average)
    judged = iter(map(Difference, found, verdicts(found)))
    return [{name: next(judged) for name in JUDGED} for _ in pairs]
