"""The metrics of where a model ranks each case's photo. A tie scores its expectation."""

from math import log2
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import Array, FloatArray

TOP = 10
KS = range(1, TOP + 1)


class Ranks(NamedTuple):
    """The case's photo is equally likely to stand anywhere from above + 1 to above + tied + 1."""

    above: Array
    tied: Array
    candidates: Array

    @classmethod
    def arrays(cls, cases: pd.DataFrame, prefix: str = "") -> Self:
        columns = (prefix + "above", prefix + "tied", "candidates")
        return cls(*(cases[column].to_numpy(np.float64) for column in columns))


def recall(ranks: Ranks, k: int) -> Array:
    return ((k - ranks.above) / (ranks.tied + 1)).clip(0, 1)


def precision(ranks: Ranks, k: int) -> Array:
    return recall(ranks, k) / k


def ndcg(ranks: Ranks, k: int) -> Array:
    places = ranks.tied + 1
    return sum(
        ((ranks.above < rank) & (rank <= ranks.above + places)) / places / log2(rank + 1)
        for rank in range(1, k + 1)
    )


def auc(ranks: Ranks) -> Array:
    return 1 - (ranks.above + ranks.tied / 2) / (ranks.candidates - 1)


def percentile(ranks: Ranks) -> Array:
    return (ranks.above + ranks.tied / 2) / ranks.candidates


def ndcg_by_chance(candidates: np.ndarray, reviews: np.ndarray) -> tuple[float, float]:
    """Return the mean NDCG@10 of a random order, and its standard error."""
    rank = np.arange(1, TOP + 1)
    gains = (rank <= candidates[:, None]) / np.log2(rank + 1)
    means = gains.sum(1) / candidates
    variances = np.square(gains).sum(1) / candidates - np.square(means)
    return float(means.mean()), _standard_error(variances, reviews)


def auc_by_chance(candidates: np.ndarray, reviews: np.ndarray) -> tuple[float, float]:
    return 0.5, _standard_error((candidates + 1) / (candidates - 1) / 12, reviews)


BY_CHANCE = {"ndcg_at_10": ndcg_by_chance, "auc": auc_by_chance}


def _standard_error(variances: np.ndarray, reviews: np.ndarray) -> float:
    """Cautious, since it lets the cases of one review rise and fall together."""
    return float(np.linalg.norm(np.bincount(reviews, np.sqrt(variances))) / len(variances))


def case_weights(cases: pd.DataFrame, average: str) -> np.ndarray:
    """Weigh every case alike, or every user alike."""
    if average == "case":
        return np.ones(len(cases))
    return 1 / cases.groupby("user")["user"].transform("size").to_numpy(float)


def roc(cases: pd.DataFrame, average: str, points: int = 201) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rate as the list grows. Its area is the mean AUC."""
    above, tied, candidates = Ranks.arrays(cases)
    start, width = above / (candidates - 1), tied / (candidates - 1)
    weight, rates = case_weights(cases, average), np.linspace(0, 1, points)
    found = []
    for rate in rates:
        is_found = np.where(rate >= start + width, 1, (rate - start).clip(0) / width.clip(1e-12))
        found.append(np.average(is_found, weights=weight))
    return np.append(0, rates), np.append(0, found)


def list_hits(cases: pd.DataFrame, k: int) -> pd.DataFrame:
    """Rank a review's held-out photos in one list. Return its top-k `hits`, of `relevant`."""
    tiers = cases.groupby(["user", "item", "above", "tied"]).size().rename("relevant").reset_index()
    before = tiers.groupby(["user", "item"])["relevant"].cumsum() - tiers["relevant"]
    share = ((k - tiers["above"] - before) / (tiers["tied"] + tiers["relevant"])).clip(0, 1)
    tiers["hits"] = share * tiers["relevant"]
    return tiers.groupby(["user", "item"])[["hits", "relevant"]].sum()


def summarise(cases: pd.DataFrame, average: str = "case") -> dict[str, float]:
    """Return every metric of some ranked cases, under the names that runs log."""
    ranks, weights = Ranks.arrays(cases), case_weights(cases, average)

    def mean(values: FloatArray) -> float:
        return float(np.average(values, weights=weights))

    summary = {"cases": len(cases), "auc": mean(auc(ranks))}
    summary["median_percentile"] = _weighted_median(percentile(ranks), weights)
    for metric in (recall, ndcg, precision):
        summary |= {f"{metric.__name__}_at_{k}": mean(metric(ranks, k)) for k in KS}
    if "wrong_above" in cases:
        wrong = Ranks.arrays(cases, "wrong_")
        summary["wrong_user_auc"] = mean(auc(wrong))
        summary["wrong_user_ndcg_at_10"] = mean(ndcg(wrong, 10))
    summary["fallback_share"] = float(1 - cases["personalised"].mean())
    if cases["squared_error"].notna().all():
        errors, pairs = (cases[name] @ weights for name in ("squared_error", "candidates"))
        summary |= {"mse": float(errors / pairs), "rmse": float(np.sqrt(errors / pairs))}
    if average == "user":
        summary |= _list_metrics(cases)
    return summary


def _weighted_median(values: FloatArray, weights: FloatArray) -> float:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    around_half = reached[-1] / 2 + np.array([-1e-9, 1e-9])
    return float(values[order][np.searchsorted(reached, around_half)].mean())


def _list_metrics(cases: pd.DataFrame) -> dict[str, float]:
    """Precision and recall as recommenders report them: of one list, with all that is relevant."""
    summary = {}
    for k in KS:
        lists = list_hits(cases, k)
        for name, of in (("precision", k), ("recall", lists["relevant"])):
            by_user = (lists["hits"] / of).groupby("user").mean()
            summary[f"list_{name}_at_{k}"] = float(by_user.mean())
    return summary
