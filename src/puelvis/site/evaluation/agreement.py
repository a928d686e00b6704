"""Compares policies by how often they order two photos of one item as people did."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.evaluation.assessment import POWER, Assessment, Interval, Z, round_roughly

MAX_PAIRS = 3_000_000
"""Beyond so many, each marked photo is paired with a random few of its item's."""
_WORTH_KNOWING = 0.05


class Preferences(NamedTuple):
    """People preferred each `better` to its `worse`. Both number whatever is ordered."""

    better: IntArray
    worse: IntArray


def compare_orders(hits: pd.DataFrame) -> Assessment:
    """`hits` comes from `score_pairs`. Its first policy is "model", and the second its rival."""
    policies = {name: interval(hits[name]) for name in hits.columns}
    gaps = {name: gain_interval(hits["model"] - hits[name]) for name in hits.columns[1:]}
    gap, more = gaps[hits.columns[1]], None
    margin = (gap.high - gap.low) / 2
    if gap.low < 0 < gap.high and margin > _WORTH_KNOWING:
        times = (POWER * margin / max(abs(gap.value), _WORTH_KNOWING)) ** 2
        more = round_roughly(len(hits) * (times - 1))
    counted = {"pairs": len(hits), "photos": len(np.unique(_photos(hits)))}
    method = "the share of pairs ordered as people did"
    return Assessment("agreement", policies, gaps, counted, method, more_needed=more)


def pairs_of(
    rows: pd.DataFrame, group: IntArray, photo: IntArray, loser: IntArray | None
) -> Preferences:
    """Pair marks within their groups, or else choices, each of which has a `loser`."""
    if loser is None:
        return pairs_of_marks(photo, group, rows["value"].to_numpy(float))
    return pairs_of_choices(photo, loser, rows["count"].to_numpy(float))


def pairs_of_marks(photo: IntArray, group: IntArray, rating: FloatArray) -> Preferences:
    """Pair the photos of each group by their mean ratings. Equal ones make no pair."""
    table = pd.DataFrame({"group": group, "rating": rating}).groupby(photo).mean()
    table = table.sample(frac=1, random_state=0).sort_values("group", kind="stable")
    photos, groups, means = (a.to_numpy() for a in (table.index, table["group"], table["rating"]))
    later = np.searchsorted(groups, groups, "right") - np.arange(len(groups)) - 1
    if later.sum() > MAX_PAIRS:
        later = later.clip(max=max(MAX_PAIRS // len(later), 1))
    first = np.repeat(np.arange(len(later)), later)
    second = first + np.repeat(later.cumsum(), later) - np.arange(len(first))
    return _orient(photos[first], photos[second], means[first] - means[second])


def pairs_of_choices(winner: IntArray, loser: IntArray, count: FloatArray) -> Preferences:
    """A pair counts once, for its majority."""
    leads = pd.Series(np.where(winner < loser, count, -count))
    leads = leads.groupby([np.minimum(winner, loser), np.maximum(winner, loser)]).sum()
    first, second = (leads.index.get_level_values(level).to_numpy() for level in (0, 1))
    return _orient(first, second, leads.to_numpy())


def _orient(first: IntArray, second: IntArray, lead: FloatArray) -> Preferences:
    differ = np.abs(lead) > 1e-9
    first, second, is_first = first[differ], second[differ], lead[differ] > 0
    return Preferences(np.where(is_first, first, second), np.where(is_first, second, first))


def score_pairs(pairs: Preferences, scores: Mapping[str, FloatArray]) -> pd.DataFrame:
    """Return, by pair and policy, 1 where the better photo scores higher and a half for a tie."""
    better, worse = pairs
    hits = {n: (s[better] > s[worse]) + (s[better] == s[worse]) / 2 for n, s in scores.items()}
    return pd.DataFrame(hits, pd.MultiIndex.from_arrays(pairs))


def interval(hits: pd.Series) -> Interval:
    share = float(hits.mean())
    if (hits == 0.5).all():
        return Interval(0.5, 0.5, 0.5)
    # The effective number of pairs. A few photos make many pairs, which say little more.
    count = len(np.unique(_photos(hits))) / 2
    if 0 < share < 1 and (variance := _variance(hits)):
        count = min(share * (1 - share) / variance, 3 * count)
    return Interval.of_share(share, count)


def gain_interval(gaps: pd.Series) -> Interval:
    # One pair more each way, or three pairs out of three would be a certainty.
    margin = Z * np.sqrt(_variance(gaps) + 2 * gaps.any() / len(gaps) ** 2)
    return Interval.of_difference(float(gaps.mean()), margin)


def _variance(values: pd.Series) -> float:
    """Return the variance of the mean. Pairs that share a photo err together."""
    errors = (values - values.mean()).to_numpy() / len(values)
    by_photo = np.bincount(_photos(values), np.tile(errors, 2))
    return float(max(by_photo @ by_photo - errors @ errors, errors @ errors))


def _photos(hits: pd.DataFrame | pd.Series) -> IntArray:
    return hits.index.to_frame().to_numpy().ravel("F")
