"""The compact table that a model's record keeps of some feedback, and which rows went into it.

It names photos by their keys, so it holds for any model of the site. Its columns are `photo`,
`user`, `count` and `value` as they were read, with `loser` for choices. Clicks are added up by
photo and user, beside their `exposure`: the impressions, each weighed by how much its position, day
and user click anyway. `attrs` holds the format, the kind, and a fingerprint of the rows.
"""

from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.io.files import check_format
from puelvis.site.feedback.tables import Feedback

FORMAT = 1
MAX_USER_ROWS = 1_000_000
"""Beyond so many rows of clicks, only the users who clicked most keep rows of their own."""
_DAY = 86_400
_ROUNDS = 8
_PHOTO_CLICKS, _OTHER_CLICKS = 8, 4
"""So many clicks at the usual rate are added to a photo's, and to a day's or a user's."""
_SKETCH = 64
_NESTED = 0.98
"""The share of photos whose counts must nest. A site may have corrected the others."""


def summarise(feedback: Feedback) -> pd.DataFrame:
    rows = feedback.rows
    if feedback.is_clicks:
        table = _totals(feedback, _exposure(rows, feedback.item + 1))
    else:
        table = pd.DataFrame({"photo": feedback.keys(), "user": rows["user"].array.astype("str")})
        table["count"] = rows["count"].to_numpy(float)
        if feedback.kind == "marks":
            table["value"] = rows["value"].to_numpy(float)
        else:
            table["loser"] = feedback.keys("loser")
    table.attrs = {"format": FORMAT, "kind": "clicks" if feedback.is_clicks else feedback.kind}
    if feedback.is_clicks:
        table.attrs["rows"] = _fingerprint(feedback)
    return table


def kind_of(summary: pd.DataFrame) -> str:
    """Return "marks", "choices" or "clicks"."""
    check_format(summary.attrs, FORMAT, "The model's feedback")
    return summary.attrs["kind"]


def number_days(rows: pd.DataFrame) -> IntArray:
    return pd.factorize(rows["time"] // _DAY, use_na_sentinel=False)[0]


def _exposure(rows: pd.DataFrame, item: IntArray) -> FloatArray:
    """Fit clicks as a product of rates, and weigh impressions by those of position, day and user.

    The photo's rate is fitted last and is shrunk, so that a position gets whatever it explains as
    well as a photo does.
    """
    count, clicks = rows["count"].to_numpy(float), rows["value"].to_numpy(float)
    nuisances = {}
    if "position" in rows:
        nuisances["position"] = rows["position"].to_numpy(), 0.5
    if "time" in rows:
        nuisances["day"] = number_days(rows), _OTHER_CLICKS
    if len(rows["user"].cat.categories) > 1:
        nuisances["user"] = rows["user"].cat.codes.to_numpy(), _OTHER_CLICKS
    if not nuisances or not clicks.any():
        return count
    factors = {"item": (item, 1e-9), **nuisances}
    factors["photo"] = rows["photo"].cat.codes.to_numpy(), _PHOTO_CLICKS
    got = {name: np.bincount(codes, clicks) for name, (codes, _) in factors.items()}
    rates = {name: np.ones(len(totals)) for name, totals in got.items()}
    expected = count * (clicks.sum() / count.sum())
    for _ in range(_ROUNDS):
        for name, (codes, prior) in factors.items():
            rate = (got[name] + prior) / (np.bincount(codes, expected) / rates[name] + prior)
            expected *= (rate / rates[name])[codes]
            rates[name] = rate
    exposure = count.copy()
    for name, (codes, _) in nuisances.items():
        exposure *= rates[name][codes]
    return exposure * (count.sum() / exposure.sum())


def _totals(feedback: Feedback, exposure: FloatArray) -> pd.DataFrame:
    rows = feedback.rows
    user, names = rows["user"].cat.codes.to_numpy(), rows["user"].cat.categories
    busiest = np.argsort(-np.bincount(user, rows["value"], len(names)), kind="stable")
    sizes = np.bincount(user, minlength=len(names)) * (names != "")
    is_kept = np.zeros(len(names), bool)
    is_kept[busiest] = np.cumsum(sizes[busiest]) <= MAX_USER_ROWS
    names = names.astype("str").append(pd.Index([""]))
    user = np.where(is_kept[user], user, np.int32(len(names) - 1))
    cell, cells = pd.factorize(rows["photo"].cat.codes.to_numpy(np.int64) * len(names) + user)
    keys = np.zeros(len(cells), np.uint64)
    keys[cell] = feedback.keys()
    sums = {"count": rows["count"], "value": rows["value"], "exposure": exposure}
    totals = {name: np.bincount(cell, values) for name, values in sums.items()}
    return pd.DataFrame({"photo": keys, "user": names[cells % len(names)], **totals})


def was_learnt(feedback: Feedback, summary: pd.DataFrame) -> BoolArray:
    """Mark the rows that went into a summary. In doubt, a row did."""
    if kind_of(summary) != ("clicks" if feedback.is_clicks else feedback.kind):
        return np.zeros(len(feedback.rows), bool)
    if feedback.is_clicks:
        fingerprint = summary.attrs["rows"]
        is_learnt = _clicks_learnt(feedback, fingerprint)
        has_totals = feedback.kind == "totals" or summary["count"].sum() > fingerprint["count"]
        return is_learnt | (has_totals and _totals_overlap(feedback, ~is_learnt, summary))
    asked, known = feedback.keys(), summary["photo"].to_numpy()
    if feedback.kind == "choices":  # A sum is the same for either winner.
        asked, known = asked + feedback.keys("loser"), known + summary["loser"].to_numpy()
    user = feedback.rows["user"].astype("str")
    learnt = pd.MultiIndex.from_arrays([known, summary["user"]])
    is_theirs = pd.MultiIndex.from_arrays([asked, user]).isin(learnt)
    is_anyones = np.isin(asked, known[(summary["user"] == "").to_numpy()])
    return is_theirs | is_anyones | ((user == "").to_numpy() & np.isin(asked, known))


def _hashes(feedback: Feedback) -> IntArray:
    """Hash each row, less its user, who may be forgotten, and its click, which may come late."""
    rows = feedback.rows
    hashes = feedback.keys() + pd.util.hash_array(rows["count"].to_numpy(float))
    if _is_timed(feedback):
        return pd.util.hash_array(hashes + pd.util.hash_array(rows["time"].to_numpy() // 1))
    # Without times, few rows differ in anything else.
    hashes = pd.util.hash_array(hashes) + feedback.keys("user")
    return pd.util.hash_array(hashes + pd.util.hash_array(rows["value"].to_numpy(float) + 0.5))


def _is_timed(feedback: Feedback) -> bool:
    return "time" in feedback.rows and bool(feedback.rows["time"].notna().any())


def _fingerprint(feedback: Feedback) -> dict[str, Any]:
    """The span of time, the sum of the rows' hashes, and the smallest of those as a sample."""
    hashes, rows = _hashes(feedback), feedback.rows
    count = min(_SKETCH, len(hashes))
    smallest = np.unique(np.partition(hashes, count - 1)[:count])
    return {
        "count": len(hashes),
        "sum": str(hashes.sum()),
        "smallest": [str(number) for number in smallest],
        "are_distinct": len(smallest) == count,
        "span": rows["time"].agg(["min", "max"]).tolist() if _is_timed(feedback) else None,
    }


def _clicks_learnt(feedback: Feedback, known: dict[str, Any]) -> BoolArray:
    hashes, count = _hashes(feedback), known["count"]
    is_learnt = np.zeros(len(hashes), bool)
    for end in (slice(count), slice(-count, None)):  # The same table, or one that has grown.
        if str(hashes[end].sum()) == known["sum"]:
            is_learnt[end] = True
            return is_learnt
    smallest = np.array([int(number) for number in known["smallest"]], np.uint64)
    is_sampled, is_known = hashes <= smallest[-1], np.isin(hashes, smallest)
    if known["span"] and _is_timed(feedback):
        first, last = known["span"]
        is_learnt = ~((feedback.rows["time"] < first) | (feedback.rows["time"] > last)).to_numpy()
        is_sampled &= is_learnt
        # A log that was split at random shares the span, and none of the rows.
        return is_learnt & (is_sampled.sum() < 5 or bool(is_known.any()))
    is_part = is_sampled.sum() >= 10 and is_known[is_sampled].all()
    return is_learnt | (known["are_distinct"] and bool(is_part))


def _totals_overlap(feedback: Feedback, chosen: BoolArray, summary: pd.DataFrame) -> bool:
    """Whether the chosen rows may share impressions with a summary, where either holds totals.

    They may if one's counts lie within the other's, or if their rates agree better than two
    independent samples would. Rows of a later time are trusted not to lie within.
    """
    rows, span, sums = feedback.rows[chosen], summary.attrs["rows"]["span"], ["count", "value"]
    ours = rows[sums].astype(float).groupby(feedback.keys()[chosen]).sum()
    learnt = summary.groupby("photo")[sums].sum()
    both = pd.concat([ours, learnt], axis=1, join="inner")
    count, clicks, old_count, old_clicks = both.to_numpy().T
    rate = (clicks + old_clicks) / (count + old_count)
    variances = rate * (1 - rate) * (1 / count + 1 / old_count)
    gaps, varies = clicks / count - old_clicks / old_count, variances > 0
    squares = gaps[varies] ** 2 / variances[varies]
    if len(squares) > 1 and squares.mean() < 1 - 4 * max(squares.std(), 1) / np.sqrt(len(squares)):
        return True
    if not len(both) or (span and _is_timed(feedback) and rows["time"].min() > span[1]):
        return False
    growth = np.array([clicks - old_clicks, count - clicks - old_count + old_clicks])
    return bool(max((growth >= 0).all(0).mean(), (growth <= 0).all(0).mean()) >= _NESTED)
