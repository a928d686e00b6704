"""Estimates, from a log of other covers, the click rate that each policy would have had.

An impression counts by its importance weight: the chance that the policy shows its photo, over
the chance that the log did.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.site.evaluation.assessment import Assessment, Interval, Z, round_roughly

_ITEM_CLICKS = 5
"""So many clicks at the site's rate are added to an item's, to predict its own."""
_TIGHTER = 0.9
_UNSEEN_BY_CHANCE = 3
"""Standard errors by which the mean weight may fall short of 1."""
_WORTH_KNOWING = 0.1
"""A log should be able to show a difference of this share of its click rate."""
_POWER = (Z + 0.84) / Z
"""An interval must be so much narrower than a difference, to show it four times in five."""
_ADVISED_EXPLORE = 0.2


def best_of_item(values: FloatArray, item: IntArray, is_allowed: BoolArray) -> FloatArray:
    """Return each photo's chance of being the cover, if the largest value is. Ties share it."""
    allowed = pd.Series(np.where(is_allowed, np.nan_to_num(values, nan=-np.inf), np.nan))
    is_best = (allowed == allowed.groupby(item).transform("max")).to_numpy()
    return is_best / np.bincount(item, is_best).clip(1)[item]


class Covers(NamedTuple):
    """What a policy shows for each row of a log: one photo, or each photo by its chance."""

    by_row: IntArray | None = None
    by_photo: FloatArray | None = None

    def chances(self, photo: IntArray) -> FloatArray:
        if self.by_photo is None:
            return np.asarray(self.by_row == photo, float)
        return self.by_photo[photo]

    def among(self, photos: BoolArray, photo: IntArray, item: IntArray) -> np.ndarray:
        """Return the chance, for each row, that the cover is one of some `photos`."""
        if self.by_photo is None:
            return np.append(photos, True)[self.by_row]
        return np.bincount(item, self.by_photo * photos)[item[photo]]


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


def estimate_rate(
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
    residuals = np.array([[0.0], [1.0]]) - predicted
    usual = float((outcomes * predicted).sum()) / log.total
    lift = float((outcomes * residuals).sum(0) @ shares)
    errors = shares * (residuals - lift)
    if doubly_robust:  # An item's own clicks move its prediction, which this accounts for.
        errors = errors + (predicted - usual) / log.total
        errors = errors + _through_items(log, shares) * residuals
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
    plain, robust = (estimate_rate(log, weights, choice, untried) for choice in (False, True))
    # With covers unseen, the plain estimate is also over other items than the log's.
    return plain.unseen > 0 or _variance(log, robust.errors) < _TIGHTER * _variance(
        log, plain.errors
    )


def rate_interval(log: ClickLog, policy: WeightedRate) -> Interval:
    """Return Wilson's interval at the effective sample size."""
    if policy.unseen > 0.5:
        return Interval()
    spread = _click_variance(log, policy.value)
    variance = _variance_with_floor(log, policy.errors, policy.shares, spread)
    # Unseen covers may get no clicks, or twice the others'.
    slack = policy.unseen * max(policy.value, log.rate)
    return Interval.of_share(policy.value, spread / variance, slack)


def difference_interval(
    log: ClickLog, policy: WeightedRate, other: WeightedRate, apart: float = 1
) -> Interval:
    """Errors cancel where both show one cover. They differ on the share `apart`."""
    if max(policy.unseen, other.unseen) > 0.5:
        return Interval()
    gap, slack = policy.value - other.value, min(policy.unseen + other.unseen, 2 * apart)
    width = _margin(log, policy, other) + slack * max(policy.value, other.value, log.rate)
    return Interval.of_difference(gap, width)


def _margin(log: ClickLog, policy: WeightedRate, other: WeightedRate) -> float:
    """Return the sampling error of a difference, as half of its interval."""
    spread = max(_click_variance(log, policy.value), _click_variance(log, other.value))
    errors, shares = policy.errors - other.errors, policy.shares - other.shares
    return Z * _variance_with_floor(log, errors, shares, spread) ** 0.5


def _variance(log: ClickLog, errors: FloatArray) -> float:
    """Return the variance of a sum over impressions, by visitor where that is larger."""
    outcomes = np.array([log.count - log.clicks, log.clicks])
    single = log.count == 1
    by_visitor = np.bincount(log.visitor[single], (outcomes * errors).sum(0)[single])
    squares = (outcomes * errors**2).sum(0)
    return float(max(squares[single].sum(), by_visitor @ by_visitor) + squares[~single].sum())


def _click_variance(log: ClickLog, rate: float) -> float:
    """Return the variance of one click at this rate, or at the log's if that is larger."""
    return max(rate * (1 - rate), log.rate * (1 - log.rate))


def _variance_with_floor(
    log: ClickLog, errors: FloatArray, shares: FloatArray, spread: float
) -> float:
    """A few heavy rows without a click look certain, so the expected variance is a floor."""
    rates = log.item_rates[0].clip(0, 1)
    expected = log.count @ (shares**2 * rates * (1 - rates)) * spread / _click_variance(log, 0)
    found = _variance(log, errors)
    if independent := np.vdot([log.count - log.clicks, log.clicks], errors**2):
        expected *= found / independent  # Returning visitors widen this as they do the other.
    return max(found, float(expected), 1e-30)


def compare_clicks(
    rows: pd.DataFrame, photo: IntArray, items: IntArray, covers: Mapping[str, Covers]
) -> Assessment:
    """The first policy is "model", and the second its rival.

    Args:
        rows: Impressions or totals.
        photo: Each row's number in the catalogue.
        items: The item of each photo.
        covers: What each policy would have shown.
    """
    item, chances = items[photo], {name: each.chances(photo) for name, each in covers.items()}
    count, clicks = rows["count"].to_numpy(float), rows["value"].to_numpy(float)
    user, names = rows["user"].cat.codes.to_numpy(int), rows["user"].cat.categories
    visitor = np.where((names == "")[user], len(names) + np.arange(len(rows)), user)
    log, notes = ClickLog(item, count, clicks, visitor), []
    if "propensity" in rows:
        propensity = rows["propensity"].to_numpy(float)
    else:
        propensity = np.bincount(photo, count)[photo] / np.bincount(item, count)[item]
        notes.append(
            "The feedback has no propensities, so each photo's share of its item's impressions "
            "stands in. That is fair only if covers were rotated at random."
        )
    weights = {name: chance / propensity for name, chance in chances.items()}
    is_untried = np.bincount(photo, propensity < 1 - 1e-9, len(items)) == 0
    untried = {
        name: np.average(each.among(is_untried, photo, items), weights=count)
        for name, each in covers.items()
    }
    is_robust = is_tighter_doubly_robust(log, weights["model"], untried["model"])
    rates = {n: estimate_rate(log, w, is_robust, untried[n]) for n, w in weights.items()}
    rates["logged"] = estimate_rate(log, np.ones(len(rows)), False)
    model = rates["model"]
    policies = {name: rate_interval(log, policy) for name, policy in rates.items()}
    apart = {
        name: np.average(each.by_row != covers["model"].by_row, weights=count)
        for name, each in covers.items()
        if each.by_row is not None
    }
    gaps = {
        name: difference_interval(log, model, policy, apart.get(name, 1))
        for name, policy in rates.items()
        if name != "model"
    }

    gap, more = next(iter(gaps.values())), None
    is_unclear = isnan(gap.value) or gap.low < 0 < gap.high
    if (propensity > 1 - 1e-9).all():
        more = _needed_with_exploring(log, chances)
        notes.append(
            "The log has no exploration: each cover was certain, so it says nothing of the other "
            f"photos. Ask with explore={_ADVISED_EXPLORE}, and log about {more:,} impressions."
        )
    else:
        notes += [
            f"For about {policy.unseen:.0%} of the impressions, the log never shows the cover that "
            f"{name!r} would choose. So its click rate is "
            + ("unknown. Explore more." if isnan(policies[name].value) else "less sure.")
            for name, policy in rates.items()
            if policy.unseen >= 0.02
        ]
        if is_unclear and (more := _more_needed(log, model, rates[next(iter(gaps))])):
            notes.append(
                f"The log is too small to tell: it needs about {more:,} more impressions. A larger "
                "share of exploring would need fewer."
            )
    method = "doubly robust estimates" if is_robust else "self-normalised importance weights"
    counted = {"impressions": round(log.total), "clicks": round(clicks.sum())}
    return Assessment(
        "click rate", policies, gaps, counted, method, notes=tuple(notes), more_needed=more
    )


def _more_needed(log: ClickLog, model: WeightedRate, rival: WeightedRate) -> int | None:
    """Return what it takes to show the difference found, or a small one, whichever is less."""
    if isnan(model.value - rival.value):
        return round_roughly(10 * log.total)
    wanted = max(abs(model.value - rival.value), _WORTH_KNOWING * log.rate)
    margin = _margin(log, model, rival)
    is_hopeless = (model.unseen + rival.unseen) * log.rate > wanted
    if is_hopeless or margin < _WORTH_KNOWING * log.rate / _POWER:
        return None
    return round_roughly(log.total * max((_POWER * margin / wanted) ** 2 - 1, 0.5))


def _needed_with_exploring(log: ClickLog, chances: Mapping[str, FloatArray]) -> int:
    """Each other photo of an item would get an equal part of the exploring."""
    shares = chances.get("random", np.zeros(0))
    photos = np.mean(1 / shares[shares > 0]) if shares.any() else 1
    variance = log.rate * (1 - log.rate) * (1 + photos / _ADVISED_EXPLORE)
    return round_roughly(variance * (_POWER * Z / (_WORTH_KNOWING * log.rate)) ** 2)
