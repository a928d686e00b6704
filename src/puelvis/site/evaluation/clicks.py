"""Compares policies by the click rate that they would have had on a log."""

from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.site.evaluation import off_policy
from puelvis.site.evaluation.assessment import Assessment, rounded
from puelvis.site.evaluation.off_policy import ClickLog, Z

_WORTH_KNOWING = 0.1
"""A log should be able to show a difference of this share of its click rate."""
_POWER = (Z + 0.84) / Z
"""An interval must be so much narrower than a difference, to show it four times in five."""
_ADVISED = 0.2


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


def compare_clicks(
    rows: pd.DataFrame, photo: IntArray, items: IntArray, covers: Mapping[str, Covers]
) -> Assessment:
    """The first policy is "model", and the second its rival.

    Args:
        rows: Impressions or totals.
        photo: Each row's place in the catalogue.
        items: The item of each place.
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
    is_robust = off_policy.is_tighter_doubly_robust(log, weights["model"], untried["model"])
    judged = {n: off_policy.judge(log, w, is_robust, untried[n]) for n, w in weights.items()}
    judged["logged"] = off_policy.judge(log, np.ones(len(rows)), False)
    model = judged["model"]
    policies = {name: off_policy.estimate(log, policy) for name, policy in judged.items()}
    apart = {
        name: np.average(each.by_row != covers["model"].by_row, weights=count)
        for name, each in covers.items()
        if each.by_row is not None
    }
    gaps = {
        name: off_policy.difference(log, model, policy, apart.get(name, 1))
        for name, policy in judged.items()
        if name != "model"
    }

    gap, more = next(iter(gaps.values())), None
    is_unclear = isnan(gap.value) or gap.low < 0 < gap.high
    if (propensity > 1 - 1e-9).all():
        more = _needed_with_exploring(log, chances)
        notes.append(
            "The log has no exploration: each cover was certain, so it says nothing of the other "
            f"photos. Ask with explore={_ADVISED}, and log about {more:,} impressions."
        )
    else:
        notes += [
            f"For about {policy.unseen:.0%} of the impressions, the log never shows the cover that "
            f"{name!r} would choose. So its click rate is "
            + ("unknown. Explore more." if isnan(policies[name].value) else "less sure.")
            for name, policy in judged.items()
            if policy.unseen >= 0.02
        ]
        if is_unclear and (more := _more_needed(log, model, judged[next(iter(gaps))])):
            notes.append(
                f"The log is too small to tell: it needs about {more:,} more impressions. A larger "
                "share of exploring would need fewer."
            )
    method = "doubly robust estimates" if is_robust else "self-normalised importance weights"
    counted = {"impressions": round(log.total), "clicks": round(clicks.sum())}
    return Assessment(
        "click rate", policies, gaps, counted, method, notes=tuple(notes), more_needed=more
    )


def _more_needed(
    log: ClickLog, model: off_policy.WeightedRate, rival: off_policy.WeightedRate
) -> int | None:
    """Return what it takes to show the difference found, or a small one, whichever is less."""
    if isnan(model.value - rival.value):
        return rounded(10 * log.total)
    wanted = max(abs(model.value - rival.value), _WORTH_KNOWING * log.rate)
    margin = off_policy.margin(log, model, rival)
    is_hopeless = (model.unseen + rival.unseen) * log.rate > wanted
    if is_hopeless or margin < _WORTH_KNOWING * log.rate / _POWER:
        return None
    return rounded(log.total * max((_POWER * margin / wanted) ** 2 - 1, 0.5))


def _needed_with_exploring(log: ClickLog, chances: Mapping[str, FloatArray]) -> int:
    """Each other photo of an item would get an equal part of the exploring."""
    shares = chances.get("random", np.zeros(0))
    photos = np.mean(1 / shares[shares > 0]) if shares.any() else 1
    variance = log.rate * (1 - log.rate) * (1 + photos / _ADVISED)
    return rounded(variance * (_POWER * Z / (_WORTH_KNOWING * log.rate)) ** 2)
