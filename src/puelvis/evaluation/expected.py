"""Each case's value of each metric. A tie scores its expectation over a random order."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

TOP = 10
KS = range(1, TOP + 1)


class Ranks(NamedTuple):
    """The case's photo is equally likely to stand anywhere from above + 1 to above + tied + 1."""

    above: Tensor
    tied: Tensor
    candidates: Tensor

    @classmethod
    def of(cls, cases: pd.DataFrame, prefix: str = "") -> Self:
        columns = (prefix + "above", prefix + "tied", "candidates")
        return cls(*(torch.tensor(cases[column].to_numpy(np.float64)) for column in columns))


def recall(ranks: Ranks, k: int) -> Tensor:
    return ((k - ranks.above) / (ranks.tied + 1)).clamp(0, 1)


def precision(ranks: Ranks, k: int) -> Tensor:
    return recall(ranks, k) / k


def ndcg(ranks: Ranks, k: int) -> Tensor:
    rank = torch.arange(1, k + 1, dtype=torch.float64, device=ranks.above.device)
    possible = (rank > ranks.above[:, None]) & (rank <= (ranks.above + ranks.tied + 1)[:, None])
    return (possible / torch.log2(rank + 1)).sum(1) / (ranks.tied + 1)


def auc(ranks: Ranks) -> Tensor:
    return 1 - (ranks.above + ranks.tied / 2) / (ranks.candidates - 1)


def percentile(ranks: Ranks) -> Tensor:
    return (ranks.above + ranks.tied / 2) / ranks.candidates


def ndcg_by_chance(candidates: np.ndarray, reviews: np.ndarray) -> tuple[float, float]:
    """Return the mean NDCG@10 of a random order, and a cautious standard error of that mean.

    Cautious, since it lets the cases of one review rise and fall together.
    """
    rank = np.arange(1, TOP + 1)
    gains = (rank <= candidates[:, None]) / np.log2(rank + 1)
    means = gains.sum(1) / candidates
    deviations = np.sqrt(np.square(gains).sum(1) / candidates - np.square(means))
    return float(means.mean()), float(np.linalg.norm(np.bincount(reviews, deviations)) / len(means))


def weights(cases: pd.DataFrame, average: str) -> np.ndarray:
    """Weigh every case alike, or every user alike."""
    if average == "case":
        return np.ones(len(cases))
    return 1 / cases.groupby("user")["user"].transform("size").to_numpy(float)


def roc(cases: pd.DataFrame, average: str, points: int = 201) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rate as the list grows. Its area is the mean AUC."""
    above, tied, candidates = (part.numpy() for part in Ranks.of(cases))
    start, width = above / (candidates - 1), tied / (candidates - 1)
    weight, rates = weights(cases, average), np.linspace(0, 1, points)
    found = [
        np.average(
            np.where(rate >= start + width, 1, (rate - start).clip(0) / width.clip(1e-12)),
            weights=weight,
        )
        for rate in rates
    ]
    return np.append(0, rates), np.append(0, found)


def list_hits(cases: pd.DataFrame, k: int) -> pd.DataFrame:
    """Rank a review's held-out photos in one list. Return its top-k `hits`, of `relevant`."""
    tiers = cases.groupby(["user", "item", "above", "tied"]).size().rename("relevant").reset_index()
    before = tiers.groupby(["user", "item"])["relevant"].cumsum() - tiers["relevant"]
    share = ((k - tiers["above"] - before) / (tiers["tied"] + tiers["relevant"])).clip(0, 1)
    tiers["hits"] = share * tiers["relevant"]
    return tiers.groupby(["user", "item"])[["hits", "relevant"]].sum()
