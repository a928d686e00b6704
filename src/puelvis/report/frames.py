"""The benchmark's tables, for programs."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation.paired import MEASURES, Difference
from puelvis.report.analysis import Analysis
from puelvis.report.results import DatasetResults, Method

RESULT_COLUMNS = [
    *("city", "synthetic", "model", "sampler", "protocol", "batching", "split_seed", "seed"),
    *("metric", "k", "value", "run_id", "method", "loss", "varied", "error"),
]
_OF_SAMPLER = ("rejected", "weight")


def identity(city: DatasetResults, method: Method) -> dict[str, Any]:
    return {
        "city": city.name,
        "synthetic": city.synthetic,
        "method": str(method),
        "model": method.model,
        "sampler": method.sampler,
    }


def difference_fields(difference: Difference) -> dict[str, Any]:
    estimate = difference.estimate
    return {
        "difference": estimate.mean,
        "low": estimate.low,
        "high": estimate.high,
        "p": estimate.p,
        "adjusted_p": difference.adjusted_p,
        "verdict": difference.verdict,
        "on_runs": difference.on_runs,
        "doubt": difference.doubt,
    }


def results(cities: Sequence[DatasetResults], protocol: Protocol) -> pd.DataFrame:
    """One row per run, metric and k, and one with an `error` for each run that failed."""

    def about(city: DatasetResults, method: Method) -> dict[str, Any]:
        split = {"protocol": protocol.name, "split_seed": protocol.split_seed}
        return identity(city, method) | split | {"varied": ",".join(method.variation) or None}

    rows = []
    for city in cities:
        for method, runs in city.results.items():
            for run in runs:
                row = about(city, method)
                row |= {name: getattr(run, name) for name in ("seed", "run_id", "batching", "loss")}
                of_sampler = {n: v for n, v in run.diagnostics.items() if n.startswith(_OF_SAMPLER)}
                for name, value in (run.metrics | of_sampler).items():
                    metric, _, k = name.partition("_at_")
                    rows.append(
                        row | {"metric": metric, "k": int(k) if k else None, "value": value}
                    )
        rows += [
            about(city, failure.method) | {"seed": failure.seed, "error": failure.reason}
            for failure in city.failures
            if failure.method
        ]
    return pd.DataFrame(rows, columns=RESULT_COLUMNS).astype({"k": "Int64"})


def summary(analyses: Sequence[Analysis]) -> pd.DataFrame:
    return pd.DataFrame(
        identity(analysis.city, method)
        | {"users": analysis.users, "seeds": len(analysis.city.results[method])}
        | {
            name + suffix: getattr(found[name], part)
            for name in MEASURES
            for suffix, part in (("", "mean"), ("_low", "low"), ("_high", "high"))
        }
        | {"rejected": analysis.city.mean(method, "rejected")}
        for analysis in analyses
        for method, found in analysis.intervals.items()
    )


def differences(analyses: Sequence[Analysis]) -> pd.DataFrame:
    return pd.DataFrame(
        identity(analysis.city, first)
        | {"against": str(second), "metric": name}
        | difference_fields(difference)
        for analysis in analyses
        for (first, second), found in analysis.differences.items()
        for name, difference in found.items()
    )
