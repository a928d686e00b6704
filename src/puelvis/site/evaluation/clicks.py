"""Estimates, from a log of other covers, the click rate that each policy would have had.

An impression counts by its importance weight: the chance that the policy shows its photo, over
the chance that the log did.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.site.evaluation.assessment import POWER, Assessment, Interval, Z, label, round_roughly
from puelvis.site.feedback.summary import number_days
from puelvis.site.feedback.tables import Feedback

_ITEM_CLICKS = 5
"""So many clicks at the site's rate are added to an item's, to predict its own."""
_TIGHTER = 0.9
_UNSEEN_ERRORS = 3
"""Standard errors by which the mean weight may fall short of 1 before covers count as unseen."""
_BIAS_ERRORS, _BIAS_SHARE = 4, 0.02
"""A log is biased if a check is off by so many standard errors, and by this share besides."""
_WORTH_KNOWING = 0.1
"""A log should be able to show a difference of this share of its click rate."""
_ADVISED_EXPLORE = 0.2
_CERTAIN = 1 - 1e-9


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
    clusters: Sequence[IntArray] = ()
    """Ways to number the rows so that those with one number are not independent. -1 is alone."""

    @classmethod
    def of(cls, feedback: Feedback) -> Self:
        """A visitor's rows are a cluster, and so are those that one draw of a cover served."""
        rows, visitor, item = feedback.rows, feedback.visitors, feedback.item
        clusters = [visitor] if visitor.max() >= 0 else []
        draw = visitor
        if "time" in rows:  # A table may not say that anonymous visitors had one seed a day.
            draw = np.where(visitor < 0, -1 - number_days(rows), visitor)
        if ("time" in rows or "seed" in rows) and (rows["user"] == "").any():
            clusters.append(pd.factorize(draw * (item.max() + 1) + item)[0])
        count, clicks = rows["count"].to_numpy(float), rows["value"].to_numpy(float)
        return cls(item, count, clicks, [np.where(count == 1, c, -1) for c in clusters])

    @cached_property
    def total(self) -> float:
        return float(self.count.sum())

    @cached_property
    def rate(self) -> float:
        """With half a click more, so that a log without clicks has intervals too."""
        return (float(self.clicks.sum()) + 0.5) / (self.total + 1)

    @cached_property
    def outcomes(self) -> FloatArray:
        """Shape (2, rows): the impressions without a click, and those with."""
        return np.array([self.count - self.clicks, self.clicks])

    @cached_property
    def item_rates(self) -> FloatArray:
        """Shaped like `outcomes`: the rate of the item's other impressions."""
        clicks, count = (np.bincount(self.item, v)[self.item] for v in (self.clicks, self.count))
        others = count - 1 + _ITEM_CLICKS / self.rate
        return np.array([clicks + _ITEM_CLICKS, clicks - 1 + _ITEM_CLICKS]) / others

    def variances(self, errors: FloatArray) -> tuple[float, float]:
        """Return the variance of a sum of `errors`: if independent, and the largest by cluster.

        `errors` has one number for each row, or is shaped like `outcomes`.
        """
        counts = self.outcomes if errors.ndim == 2 else self.count[None]
        terms = counts * errors
        sums, squares = terms.sum(0), (terms * errors).sum(0)
        variances = [squares.sum()]
        for cluster in self.clusters:
            by_cluster = np.bincount(cluster + 1, sums)[1:]
            variances.append(by_cluster @ by_cluster + squares @ (cluster < 0))
        return float(variances[0]), float(max(variances))

    def mean(self, values: FloatArray) -> tuple[float, float]:
        """Return the mean over impressions, and its standard error."""
        mean = float(self.count @ values) / self.total
        return mean, self.variances(values - mean)[1] ** 0.5 / self.total

    def click_variance(self, rate: float) -> float:
        """Return the variance of one click at this rate, or at the log's if that is larger."""
        return max(rate * (1 - rate), self.rate * (1 - self.rate))

    def variance_with_floor(self, errors: FloatArray, shares: FloatArray, rate: float) -> float:
        """A few heavy rows without a click look certain, so the expected variance is a floor."""
        rates = self.item_rates[0].clip(0, 1)
        expected = float(self.count @ (shares**2 * rates * (1 - rates)))
        expected *= self.click_variance(rate) / self.click_variance(0)
        independent, clustered = self.variances(errors)
        return max(clustered, expected * (clustered / independent if independent else 1), 1e-30)


@dataclass(frozen=True)
class WeightedRate:
    """A policy's click rate, and what each row adds to its error."""

    value: float
    errors: FloatArray
    """Shaped like the log's `outcomes`."""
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
    mean, error = log.mean(weights)
    if not mean:
        return WeightedRate(np.nan, np.zeros((2, len(weights))), weights, 1.0)
    shares = weights / (mean * log.total)
    predicted = log.item_rates if doubly_robust else np.zeros((2, 1))
    residuals = np.array([[0.0], [1.0]]) - predicted
    usual = float((log.outcomes * predicted).sum()) / log.total
    lift = float((log.outcomes * residuals).sum(0) @ shares)
    errors = shares * (residuals - lift)
    if doubly_robust:  # An impression also counts through the predictions for its item.
        count = np.bincount(log.item, log.count)
        missing = count / log.total - np.bincount(log.item, log.count * shares)
        errors += (missing / (count - 1 + _ITEM_CLICKS / log.rate))[log.item] * residuals
        errors += (predicted - usual) / log.total
    unseen = min(1 - mean, untried) if mean < _CERTAIN - _UNSEEN_ERRORS * error else 0.0
    return WeightedRate(float(np.clip(usual + lift, 0, 1)), errors, shares, unseen)


def is_tighter_doubly_robust(log: ClickLog, weights: FloatArray, untried: float = 1) -> bool:
    plain, robust = (estimate_rate(log, weights, choice, untried) for choice in (False, True))
    if plain.unseen > 0:  # The plain estimate is then over other items than the log's.
        return True
    return log.variances(robust.errors)[1] < _TIGHTER * log.variances(plain.errors)[1]


def rate_interval(log: ClickLog, policy: WeightedRate) -> Interval:
    """Return Wilson's interval at the effective sample size."""
    if policy.unseen > 0.5:
        return Interval()
    variance = log.variance_with_floor(policy.errors, policy.shares, policy.value)
    # Unseen covers may get no clicks, or twice the others'.
    slack = policy.unseen * max(policy.value, log.rate)
    return Interval.of_share(policy.value, log.click_variance(policy.value) / variance, slack)


def difference_interval(
    log: ClickLog, policy: WeightedRate, other: WeightedRate, apart: float = 1
) -> Interval:
    """Errors cancel where both show one cover. They differ on the share `apart`."""
    if max(policy.unseen, other.unseen) > 0.5:
        return Interval()
    slack = min(policy.unseen + other.unseen, 2 * apart) * max(policy.value, other.value, log.rate)
    return Interval.of_difference(policy.value - other.value, _margin(log, policy, other) + slack)


def _margin(log: ClickLog, policy: WeightedRate, other: WeightedRate) -> float:
    """Return the sampling error of a difference, as half of its interval."""
    errors, shares = policy.errors - other.errors, policy.shares - other.shares
    rate = max(policy.value, other.value, key=log.click_variance)
    return Z * log.variance_with_floor(errors, shares, rate) ** 0.5


def compare_clicks(
    feedback: Feedback, items: IntArray, covers: Mapping[str, Covers], lacking: float = 0
) -> Assessment:
    """Compare what each policy would have shown. The first is "model", and the second its rival.

    Args:
        items: The item of each photo in the catalogue.
        lacking: The share of the log that was left out because the model lacks its photos.
    """
    rows, photo = feedback.rows, feedback.photo
    log, notes = ClickLog.of(feedback), []
    if "propensity" in rows:
        propensity = rows["propensity"].to_numpy(float)
    else:
        of_photo, of_item = np.bincount(photo, log.count), np.bincount(log.item, log.count)
        propensity = of_photo[photo] / of_item[log.item]
        notes.append(
            "The table has no column `propensity`, the chance that each cover had of being shown. "
            "So these figures are fair only if the site rotated its covers at random."
        )
    weights = {name: each.chances(photo) / propensity for name, each in covers.items()}
    is_untried = np.bincount(photo, propensity < _CERTAIN, len(items)) == 0
    untried = {
        name: np.average(each.among(is_untried, photo, items), weights=log.count)
        for name, each in covers.items()
    }
    is_robust = is_tighter_doubly_robust(log, weights["model"], untried["model"])
    rates = {name: estimate_rate(log, weights[name], is_robust, untried[name]) for name in covers}
    rates["logged"] = estimate_rate(log, np.ones(len(rows)), False)
    model, rival, *_ = rates.values()
    apart = {
        name: np.average(each.by_row != covers["model"].by_row, weights=log.count)
        for name, each in covers.items()
        if each.by_row is not None
    }
    policies = {name: rate_interval(log, rate) for name, rate in rates.items()}
    gaps = {
        name: difference_interval(log, model, rate, apart.get(name, 1))
        for name, rate in rates.items()
        if name != "model"
    }

    if "propensity" in rows:
        problem = _check_counts(log, feedback, covers, lacking)
    else:
        problem = _check_rotation(log, rows, model.shares - rival.shares)
    gap, more = next(iter(gaps.values())), None
    if problem:
        policies |= dict.fromkeys(covers, Interval())
        gaps = dict.fromkeys(gaps, Interval())
    elif is_untried.all():
        more = _needed_with_exploring(log, weights)
        notes.append(
            "The site always showed its first choice, so the log says nothing of the other photos. "
            f"Let it try them, by asking with explore={_ADVISED_EXPLORE}."
        )
    else:
        if not (gap.low >= 0 or gap.high <= 0):
            more = _more_needed(log, model, rival)
        notes += [
            f"For about {rate.unseen:.0%} of the impressions, the log never shows the cover of "
            f"{label(name)}, whose click rate is therefore "
            + ("unknown." if isnan(policies[name].value) else "less sure.")
            for name, rate in rates.items()
            if rate.unseen >= 0.02
        ]
    return Assessment(
        "click rate",
        policies,
        gaps,
        counted={"impressions": round(log.total), "clicks": round(log.clicks.sum())},
        method="doubly robust estimates" if is_robust else "self-normalised importance weights",
        notes=tuple(notes),
        more_needed=more,
        problem=problem,
    )


class Offers:
    """Tells how often a policy's covers were shown while they were surely on offer.

    A photo was on offer between its first and its last showing, wherever the site explored.
    """

    def __init__(self, feedback: Feedback) -> None:
        rows = feedback.rows
        is_open = rows["propensity"].to_numpy() < _CERTAIN
        if "options" in rows:
            is_open &= ~rows["options"].str.contains('"exclude"|"among"').to_numpy(bool)
        time = rows["time"].to_numpy() if "time" in rows else np.full(len(rows), np.nan)
        self._order = np.flatnonzero(is_open)[np.lexsort((time[is_open], feedback.item[is_open]))]
        photo, item = feedback.photo[self._order], feedback.item[self._order]
        first = last = np.arange(len(photo))
        if np.isnan(time).all():  # A photo that was ever shown counts as on offer throughout.
            first, last = np.searchsorted(item, item) - 1, np.searchsorted(item, item, "right")
        ends = pd.DataFrame({"first": first, "last": last}).groupby(photo)
        self._spans = ends.agg({"first": "min", "last": "max"})
        self._inner = self._order[self._is_on_offer(photo)]

    def _is_on_offer(self, photo: IntArray) -> BoolArray:
        (first, last), rank = self._spans.reindex(photo).to_numpy().T, np.arange(len(photo))
        return (first < rank) & (rank < last)

    def count(self, covers: Covers, weights: FloatArray) -> tuple[float, float]:
        """Return the sum of the policy's weights there, and what it should be."""
        if covers.by_photo is None:
            expected = self._is_on_offer(np.asarray(covers.by_row)[self._order]).sum()
        else:
            lengths = (self._spans["last"] - self._spans["first"] - 1).clip(0)
            expected = covers.by_photo[self._spans.index] @ lengths
        return weights[self._inner].sum(), expected


def _check_counts(
    log: ClickLog, feedback: Feedback, covers: Mapping[str, Covers], lacking: float
) -> str | None:
    """Look for a sample ratio mismatch.

    In a whole log a policy's mean weight is at most 1, and exactly 1 while its cover is on offer.
    """
    offers, propensity = Offers(feedback), feedback.rows["propensity"].to_numpy(float)
    for policy in covers.values():
        weights = policy.chances(feedback.photo) / propensity
        mean, error = log.mean(weights)
        found, expected = offers.count(policy, weights)
        margin = _BIAS_ERRORS * error * np.sqrt(log.total * expected / np.clip(mean, 1e-9, 1))
        is_short = found + margin < expected * (1 - _BIAS_SHARE)
        if is_short or (mean - _BIAS_ERRORS * error) * (1 - lacking) > 1 + _BIAS_SHARE:
            return (
                "rows seem to have been lost, filtered or repeated. Some covers appear more or "
                "less often than their propensities say."
            )
    return None


def _check_rotation(log: ClickLog, rows: pd.DataFrame, shares: FloatArray) -> str | None:
    """Without propensities, two policies' covers must have had equally good positions and days.

    `shares` is the difference between what each row counts for the two.
    """
    days = number_days(rows) if "time" in rows else None
    for name, group in ("positions", rows.get("position")), ("days", days):
        if group is not None:
            clicks, count = (np.bincount(group, v)[group] for v in (log.clicks, log.count))
            rates = (clicks + _ITEM_CLICKS) / (count + _ITEM_CLICKS / log.rate)
            bias, error = log.mean(log.total * shares * (rates / log.rate - 1))
            if abs(bias) > _BIAS_ERRORS * error + _BIAS_SHARE:
                return (
                    f"some covers had better {name} than others, and it has no column "
                    "`propensity` to correct for that."
                )
    return None


def _more_needed(log: ClickLog, model: WeightedRate, rival: WeightedRate) -> int | None:
    """Return what it takes to show the difference found, or a small one, whichever is less."""
    if isnan(model.value - rival.value):
        return round_roughly(10 * log.total)
    wanted = max(abs(model.value - rival.value), _WORTH_KNOWING * log.rate)
    margin = _margin(log, model, rival)
    is_hopeless = (model.unseen + rival.unseen) * log.rate > wanted
    if is_hopeless or margin < _WORTH_KNOWING * log.rate / POWER:
        return None
    return round_roughly(log.total * max((POWER * margin / wanted) ** 2 - 1, 0.5))


def _needed_with_exploring(log: ClickLog, weights: Mapping[str, FloatArray]) -> int:
    """Each other photo of an item would get an equal part of the exploring."""
    shares = weights.get("random", np.zeros(0))
    photos = np.mean(1 / shares[shares > 0]) if shares.any() else 1
    variance = log.rate * (1 - log.rate) * (1 + photos / _ADVISED_EXPLORE)
    return round_roughly(variance * (POWER * Z / (_WORTH_KNOWING * log.rate)) ** 2)
