"""Tells a gain from noise: intervals and verdicts that allow for both users and seeds.

docs/method.md has the reasoning, and experiments/figures/verdicts.py checks it by simulation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from puelvis.core.arrays import FloatArray
from puelvis.evaluation import ranking
from puelvis.evaluation.ranking import KS, Ranks

LEVEL = 0.05
FEWEST_USERS = 10
_PER_CASE: dict[str, Callable[[Ranks], FloatArray]] = {
    "auc": ranking.auc,
    **{f"ndcg_at_{k}": partial(ranking.ndcg, k=k) for k in KS},
    **{f"recall_at_{k}": partial(ranking.recall, k=k) for k in KS},
}
MEASURES = ("auc", "ndcg_at_10", "recall_at_10")
"""The headline measures."""
TITLES = {"auc": "AUC", "ndcg_at_10": "NDCG@10", "recall_at_10": "Recall@10"}
JUDGED = ("auc", "ndcg_at_10")
"""The measures that get a verdict."""
PERSONAL = "personal_gap"
"""The AUC for the true user, minus that for a wrong one."""

# A floor on the standard error, since a small sample without a hit in the top 10 looks certain.
# With no hit observed, the 97.5% Poisson bound is 3.7 hits, and a verdict takes 2.24 standard
# errors. `_HIT` is the mean value of one hit.
_HIT = {"ndcg": 0.45, "recall": 1.0}
_UNSEEN_HITS = 3.7 / 2.24

Verdict = Literal["better", "worse", "inconclusive"]
Doubt = Literal["too few users", "one seed"]


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval, and the two-sided p-value of its being zero."""

    mean: float
    low: float
    high: float
    p: float

    def within(self, least: float, most: float) -> Self:
        """Cut the interval to the values that are possible."""
        return replace(self, low=max(self.low, least), high=min(self.high, most))


@dataclass(frozen=True)
class Difference:
    """The first of a pair minus the second, in one measure."""

    estimate: Estimate
    adjusted_p: float
    doubt: Doubt | None = None
    """Why there can be no verdict on the methods, whatever the p-value."""
    level: float = LEVEL
    """The level at which it was tested, and at which its interval is drawn."""

    @property
    def on_runs(self) -> Verdict:
        """The verdict on the very runs that were given. It needs no second seed."""
        if self.adjusted_p >= LEVEL or self.doubt == "too few users":
            return "inconclusive"
        return "better" if self.estimate.mean > 0 else "worse"

    @property
    def verdict(self) -> Verdict:
        """The verdict on the methods: on what other seeds would give for other users."""
        return "inconclusive" if self.doubt else self.on_runs

    def as_dict(self) -> dict[str, Any]:
        return {
            "difference": self.estimate.mean,
            "low": self.estimate.low,
            "high": self.estimate.high,
            "p": self.estimate.p,
            "adjusted_p": self.adjusted_p,
            "verdict": self.verdict,
            "on_runs": self.on_runs,
            "doubt": self.doubt,
        }


class Side(NamedTuple):
    """One method's table of ranked cases for each seed."""

    runs: Sequence[pd.DataFrame]
    is_deterministic: bool = False
    """Known to have no lucky seeds, as a rule that is not trained. One run of it is enough."""

    def values(self, measure: str, prefix: str = "") -> FloatArray:
        found = values(self.runs, measure, prefix)
        return found.mean(0, keepdims=True) if self.is_deterministic else found


def values(runs: Sequence[pd.DataFrame], measure: str, prefix: str = "") -> FloatArray:
    """Return shape (seeds, cases), for runs that ranked the same cases."""
    return np.stack([_PER_CASE[measure](Ranks.arrays(run, prefix)) for run in runs])


def interval(side: Side, measure: str, average: str = "case") -> Estimate:
    """Estimate one method's mean AUC, its Recall or NDCG at some k, or PERSONAL."""
    if measure == PERSONAL:
        gap = side.values("auc") - side.values("auc", "wrong_")
        return estimates([gap], side.runs[0], average)[0].within(-1, 1)
    return estimates([side.values(measure)], side.runs[0], average, measure)[0].within(0, 1)


def difference(
    first: Side, second: Side, measure: str, average: str = "case", level: float = LEVEL
) -> Estimate:
    """Estimate the first's mean minus the second's, paired by case and by seed."""
    gaps = first.values(measure) - second.values(measure)
    return estimates([gaps], first.runs[0], average, measure, level)[0].within(-1, 1)


def estimates(
    series: Sequence[FloatArray],
    cases: pd.DataFrame,
    average: str = "case",
    measure: str = "",
    level: float = LEVEL,
) -> list[Estimate]:
    """Estimate the mean of each (seeds, cases) array. To compare in pairs, pass differences.

    A user's cases resemble each other, so the users are the sample; and so are the seeds.
    Name the `measure`, where the values are of one, to allow for its rare hits.
    """
    user = pd.factorize(cases["user"])[0]
    weights = ranking.case_weights(cases, average)
    weights = weights / weights.sum()
    shares = np.bincount(user, weights).astype(float)
    unseen = _UNSEEN_HITS * _HIT.get(measure.partition("_at_")[0], 1e-12)
    by_user = ([np.bincount(user, weights * row) for row in by_seed] for by_seed in series)
    return [_estimate(np.stack(parts), shares, unseen, level) for parts in by_user]


def _estimate(parts: FloatArray, shares: FloatArray, unseen: float, level: float) -> Estimate:
    """`parts` (seeds, users) add up to each seed's mean, in which the users have these `shares`."""
    seeds, users = parts.shape
    means = parts.sum(1)
    mean = float(means.mean())
    if users < 2:
        return Estimate(mean, np.nan, np.nan, 1.0)

    # The jackknife: how far each seed's mean moves when a user is left out.
    moves = (parts - means[:, None] * shares) / (1 - shares) * np.sqrt(1 - 1 / users)
    effective_users = 1 / np.square(shares).sum()
    of_users = max(np.square(moves.mean(0)).sum(), (unseen / effective_users) ** 2)
    user_freedom = max(effective_users - 1, 1)
    tests = [(of_users, user_freedom)]
    if seeds > 1 and (between_seeds := means.var(ddof=1) / seeds) > 0:
        # Noise that differs by both user and seed is in both variances, and must count once.
        of_seeds = max(between_seeds - moves.var(0, ddof=1).sum() / seeds, 0)
        total = of_users + of_seeds
        satterthwaite = total**2 / (of_users**2 / user_freedom + of_seeds**2 / (seeds - 1))
        # Two or three seeds often agree by luck, which fools Satterthwaite's degrees of freedom.
        # So the seeds' means must also pass a t-test of their own.
        tests = [(total, satterthwaite), (between_seeds, seeds - 1)]

    variances, freedoms = np.transpose(tests)
    margin = float((stdtrit(freedoms, 1 - level / 2) * np.sqrt(variances)).max())
    p = float(2 * stdtr(freedoms, -abs(mean) / np.sqrt(variances)).max())
    return Estimate(mean, mean - margin, mean + margin, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false verdict among them stays at the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def holm_levels(p_values: Sequence[float]) -> list[float]:
    """Return the level at which Holm's procedure tests each p-value.

    An interval at that level excludes zero exactly where the adjusted p-value is significant.
    """
    retained = sum(adjusted >= LEVEL for adjusted in holm(p_values))
    remaining = len(p_values) - np.argsort(np.argsort(p_values))
    return (LEVEL / np.maximum(remaining, retained)).tolist()


def compare_pairs(
    pairs: Sequence[tuple[Side, Side]], average: str = "case"
) -> list[dict[str, Difference]]:
    """Test a family of pairs together. All ranked the same cases, a pair's seeds in one order."""
    p_values = [difference(*pair, name, average).p for pair in pairs for name in JUDGED]
    corrections = zip(holm(p_values), holm_levels(p_values), strict=True)

    def test(pair: tuple[Side, Side], measure: str) -> Difference:
        adjusted_p, level = next(corrections)
        estimate = difference(*pair, measure, average, level)
        return Difference(estimate, adjusted_p, _doubt(pair), level)

    return [{name: test(pair, name) for name in JUDGED} for pair in pairs]


def _doubt(pair: tuple[Side, Side]) -> Doubt | None:
    if pair[0].runs[0]["user"].nunique() < FEWEST_USERS:
        return "too few users"
    return "one seed" if any(len(s.runs) == 1 and not s.is_deterministic for s in pair) else None
