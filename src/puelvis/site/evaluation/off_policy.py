"""Estimates, from a log of other covers, the click rate that a policy would have had.

An impression counts by its importance weight: the chance that the policy shows its photo, over
the chance that the log did. Everything here is plain arrays.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray

Z = 1.959964
"""Standard errors on either side of a 95% interval."""
_ITEM_CLICKS = 5
"""So many clicks at the site's rate are added to an item's, to predict its own."""
_TIGHTER = 0.9
_UNSEEN_BY_CHANCE = 3
"""Standard errors by which the mean weight may fall short of 1."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClickLog:
    """A row is one impression, or `count` alike."""

    item: IntArray
    count: FloatArray
    clicks: FloatArray
    visitor: IntArray
    """Rows with the same number are one person's, and do not count as independent."""

    @cached_property
    def total(self) -> float:
        return float(self.count.sum())

    @cached_property
    def rate(self) -> float:
        """With half a click more, so that a log without clicks has intervals too."""
        return (float(self.clicks.sum()) + 0.5) / (self.total + 1)

    @cached_property
    def item_rates(self) -> FloatArray:
        """Predict each impression from the item's others: (without its click, with its click)."""
        clicks, count = (np.bincount(self.item, v)[self.item] for v in (self.clicks, self.count))
        others = count - 1 + _ITEM_CLICKS / self.rate
        return np.array([clicks + _ITEM_CLICKS, clicks - 1 + _ITEM_CLICKS]) / others


@dataclass(frozen=True)
class WeightedRate:
    """A policy's click rate, and what each row adds to its error."""

    value: float
    errors: FloatArray
    """Shape (2, rows): for an impression without a click, and for one with."""
    shares: FloatArray
    """What one impression of each row counts. All add up to 1."""
    unseen: float
    """The share of the policy's covers that the log had no chance to show."""


def judge(
    log: ClickLog, weights: FloatArray, doubly_robust: bool, untried: float = 1
) -> WeightedRate:
    """Return the self-normalised estimate. A doubly robust one first takes out items' rates.

    Weights that fall short of 1 on average mean unseen covers, up to the `untried` share of covers
    that the log never explored.
    """
    mass = float(log.count @ weights)
    if not mass:
        return WeightedRate(np.nan, np.zeros((2, len(weights))), weights, 1.0)
    shares, outcomes = weights / mass, np.array([log.count - log.clicks, log.clicks])
    predicted = log.item_rates if doubly_robust else np.zeros((2, 1))
    surprise = np.array([[0.0], [1.0]]) - predicted
    usual = float((outcomes * predicted).sum()) / log.total
    lift = float((outcomes * surprise).sum(0) @ shares)
    errors = shares * (surprise - lift)
    if doubly_robust:  # An item's own clicks move its prediction, which this accounts for.
        errors = errors + (predicted - usual) / log.total
        errors = errors + _through_items(log, shares) * surprise
    mean = mass / log.total
    noise = np.sqrt(_variance(log, np.array([weights - mean] * 2) / log.total))
    is_short = mean < 1 - _UNSEEN_BY_CHANCE * noise - 1e-9
    unseen = min(1 - mean, untried) if is_short else 0.0
    return WeightedRate(float(np.clip(usual + lift, 0, 1)), errors, shares, unseen)


def _through_items(log: ClickLog, shares: FloatArray) -> FloatArray:
    """Return how much each impression counts by way of the predictions for its item."""
    count = np.bincount(log.item, log.count)
    missing = count / log.total - np.bincount(log.item, log.count * shares)
    return (missing / (count - 1 + _ITEM_CLICKS / log.rate))[log.item]


def is_tighter_doubly_robust(log: ClickLog, weights: FloatArray, untried: float = 1) -> bool:
    plain, robust = (judge(log, weights, choice, untried) for choice in (False, True))
    # With covers unseen, the plain estimate is also over other items than the log's.
    return plain.unseen > 0 or _variance(log, robust.errors) < _TIGHTER * _variance(
        log, plain.errors
    )


def estimate(log: ClickLog, policy: WeightedRate) -> Interval:
    """Return Wilson's interval, for as many plain impressions as would be equally sure."""
    if policy.unseen > 0.5:
        return Interval(np.nan, np.nan, np.nan)
    spread = _spread(log, policy.value)
    variance = _cautious_variance(log, policy.errors, policy.shares, spread)
    low, high = wilson(policy.value, spread / variance)
    # Unseen covers may get no clicks, or twice the others'.
    slack = policy.unseen * max(policy.value, log.rate)
    return Interval(policy.value, max(low - slack, 0), min(high + slack, 1))


def difference(
    log: ClickLog, policy: WeightedRate, other: WeightedRate, apart: float = 1
) -> Interval:
    """Errors cancel where both show one cover, which they do but for the share `apart`."""
    if max(policy.unseen, other.unseen) > 0.5:
        return Interval(np.nan, np.nan, np.nan)
    gap, slack = policy.value - other.value, min(policy.unseen + other.unseen, 2 * apart)
    width = margin(log, policy, other) + slack * max(policy.value, other.value, log.rate)
    return Interval(gap, gap - width, gap + width)


def margin(log: ClickLog, policy: WeightedRate, other: WeightedRate) -> float:
    """Return what chance alone may add to a difference."""
    spread = max(_spread(log, policy.value), _spread(log, other.value))
    errors, shares = policy.errors - other.errors, policy.shares - other.shares
    return Z * _cautious_variance(log, errors, shares, spread) ** 0.5


def wilson(share: float, count: float) -> tuple[float, float]:
    centre = share + Z**2 / (2 * count)
    margin = Z * np.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    scale = 1 + Z**2 / count
    return max(float(centre - margin) / scale, 0), min(float(centre + margin) / scale, 1)


def _variance(log: ClickLog, errors: FloatArray) -> float:
    """Return the variance of a sum over impressions, by visitor where that is larger."""
    outcomes = np.array([log.count - log.clicks, log.clicks])
    single = log.count == 1
    by_visitor = np.bincount(log.visitor[single], (outcomes * errors).sum(0)[single])
    squares = (outcomes * errors**2).sum(0)
    return float(max(squares[single].sum(), by_visitor @ by_visitor) + squares[~single].sum())


def _spread(log: ClickLog, rate: float) -> float:
    """Return the variance of one click at this rate, or at the log's if that is larger."""
    return max(rate * (1 - rate), log.rate * (1 - log.rate))


def _cautious_variance(
    log: ClickLog, errors: FloatArray, shares: FloatArray, spread: float
) -> float:
    """A few heavy impressions without a click look certain, so clicks are expected of them."""
    rates = log.item_rates[0].clip(0, 1)
    expected = log.count @ (shares**2 * rates * (1 - rates)) * spread / _spread(log, 0)
    found = _variance(log, errors)
    if independent := np.vdot([log.count - log.clicks, log.clicks], errors**2):
        expected *= found / independent  # Returning visitors widen this as they do the other.
    return max(found, float(expected), 1e-30)
