"""Tie-aware ranking metrics, as torchmetrics metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from puelvis.evaluation import expected
from puelvis.evaluation.expected import KS, Ranks


class RankMean(Metric):
    """The weighted mean of a value per case. Processes that share the cases add up their sums."""

    higher_is_better = True
    full_state_update = False
    sums: Tensor

    def __init__(self, per_case: Callable[[Ranks], Tensor], **options: Any) -> None:
        super().__init__(**options)
        self.per_case = per_case
        self.add_state("sums", torch.zeros(2, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, ranks: Ranks, weights: Tensor | None = None) -> None:
        values = self.per_case(ranks)
        weights = torch.ones_like(values) if weights is None else weights
        self.sums += torch.stack([(values * weights).sum(), weights.sum()]).to(self.sums)

    def compute(self) -> Tensor:
        return self.sums[0] / self.sums[1]


class RecallAtK(RankMean):
    def __init__(self, k: int, **options: Any) -> None:
        super().__init__(partial(expected.recall, k=k), **options)


class PrecisionAtK(RankMean):
    def __init__(self, k: int, **options: Any) -> None:
        super().__init__(partial(expected.precision, k=k), **options)


class NDCGAtK(RankMean):
    def __init__(self, k: int, **options: Any) -> None:
        super().__init__(partial(expected.ndcg, k=k), **options)


class AUC(RankMean):
    def __init__(self, **options: Any) -> None:
        super().__init__(expected.auc, **options)


class MedianPercentile(Metric):
    higher_is_better = False
    full_state_update = False
    values: list[Tensor]
    weights: list[Tensor]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("values", [], dist_reduce_fx="cat")
        self.add_state("weights", [], dist_reduce_fx="cat")

    def update(self, ranks: Ranks, weights: Tensor | None = None) -> None:
        self.values.append(expected.percentile(ranks))
        self.weights.append(torch.ones_like(self.values[-1]) if weights is None else weights)

    def compute(self) -> Tensor:
        values, order = dim_zero_cat(self.values).sort()
        reached = dim_zero_cat(self.weights)[order].cumsum(0)
        around_half = reached[-1] / 2 + reached.new_tensor([-1e-9, 1e-9])
        return values[torch.searchsorted(reached, around_half)].mean()


def summarise(cases: pd.DataFrame, average: str = "case") -> dict[str, float]:
    """Return every metric of some ranked cases, under the names that runs log."""
    alone: dict[str, Any] = {"sync_on_compute": False}
    metrics: dict[str, Metric] = {
        "auc": AUC(**alone),
        "median_percentile": MedianPercentile(**alone),
    }
    for name, kind in (("recall", RecallAtK), ("ndcg", NDCGAtK), ("precision", PrecisionAtK)):
        metrics |= {f"{name}_at_{k}": kind(k, **alone) for k in KS}
    ranks, weights = Ranks.of(cases), torch.tensor(expected.weights(cases, average))
    summary: dict[str, float] = {"cases": len(cases)}
    for name, metric in metrics.items():
        metric.update(ranks, weights)
        summary[name] = float(metric.compute())

    if "wrong_above" in cases:
        wrong = Ranks.of(cases, "wrong_")
        summary["wrong_user_auc"] = float(np.average(expected.auc(wrong), weights=weights))
        summary["wrong_user_ndcg_at_10"] = float(
            np.average(expected.ndcg(wrong, 10), weights=weights)
        )
    summary["fallback_share"] = float(1 - cases["personalised"].mean())
    if cases["squared_error"].notna().all():
        errors, pairs = (cases[name] @ weights.numpy() for name in ("squared_error", "candidates"))
        summary |= {"mse": float(errors / pairs), "rmse": float(np.sqrt(errors / pairs))}
    if average == "user":
        summary |= _list_metrics(cases)
    return summary


def _list_metrics(cases: pd.DataFrame) -> dict[str, float]:
    """Precision and recall as recommenders report them: of one list, with all that is relevant."""
    summary = {}
    for k in KS:
        lists = expected.list_hits(cases, k)
        for name, of in (("precision", k), ("recall", lists["relevant"])):
            summary[f"list_{name}_at_{k}"] = float(
                (lists["hits"] / of).groupby("user").mean().mean()
            )
    return summary
