"""Tie-aware ranking metrics: a torchmetrics metric for training, and a run's summary."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from puelvis.core.arrays import FloatArray
from puelvis.evaluation import expected
from puelvis.evaluation.expected import KS, Ranks


class RankMean(Metric):
    """The mean of a value per case. Processes that share the cases add up their sums."""

    higher_is_better = True
    full_state_update = False
    sums: Tensor

    def __init__(self, per_case: Callable[[Ranks], FloatArray]) -> None:
        super().__init__()
        self.per_case = per_case
        self.add_state("sums", torch.zeros(2), "sum")  # Not float64, which Apple's GPUs lack.

    def update(self, cases: pd.DataFrame) -> None:
        self.sums += self.sums.new_tensor([self.per_case(Ranks.arrays(cases)).sum(), len(cases)])

    def compute(self) -> Tensor:
        return self.sums[0] / self.sums[1]


def summarise(cases: pd.DataFrame, average: str = "case") -> dict[str, float]:
    """Return every metric of some ranked cases, under the names that runs log."""
    ranks, weights = Ranks.arrays(cases), expected.weights(cases, average)

    def mean(values: FloatArray) -> float:
        return float(np.average(values, weights=weights))

    summary = {"cases": len(cases), "auc": mean(expected.auc(ranks))}
    summary["median_percentile"] = _weighted_median(expected.percentile(ranks), weights)
    for metric in (expected.recall, expected.ndcg, expected.precision):
        summary |= {f"{metric.__name__}_at_{k}": mean(metric(ranks, k)) for k in KS}
    if "wrong_above" in cases:
        wrong = Ranks.arrays(cases, "wrong_")
        summary["wrong_user_auc"] = mean(expected.auc(wrong))
        summary["wrong_user_ndcg_at_10"] = mean(expected.ndcg(wrong, 10))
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
        lists = expected.list_hits(cases, k)
        for name, of in (("precision", k), ("recall", lists["relevant"])):
            by_user = (lists["hits"] / of).groupby("user").mean()
            summary[f"list_{name}_at_{k}"] = float(by_user.mean())
    return summary
