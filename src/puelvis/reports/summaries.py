"""The benchmark's tables."""

import math
from collections.abc import Sequence

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation.expected import KS
from puelvis.evaluation.paired import JUDGED, MEASURES, Estimate
from puelvis.reports.analysis import PERSONAL, Analysis
from puelvis.reports.paper import average_improvement
from puelvis.reports.results import City
from puelvis.reports.table import Table

TITLES = {
    "auc": "AUC",
    "ndcg_at_10": "NDCG@10",
    "recall_at_10": "Recall@10",
    "recall": "Recall",
    "ndcg": "NDCG",
}
_STATISTICS = (
    "users",
    "items",
    "photos",
    "train_photos",
    "validation_photos",
    "test_photos",
    "test_users",
    "identical_vectors",
)
_PUBLISHED = {"random": "random", "elvis_uniform": "ELVis", "elvis_pu": "PU-ELVis"}


def number(value: float, layout: str = ".3f") -> str:
    return "n/a" if math.isnan(value) else format(value, layout)


def interval(estimate: Estimate, layout: str = ".3f") -> str:
    low, high = number(estimate.low, layout), number(estimate.high, layout)
    return f"{number(estimate.mean, layout)} [{low}, {high}]"


def main_table(cities: Sequence[City], analyses: dict[str, Analysis]) -> Table:
    rows = []
    for city in cities:
        for arm, runs in city.results.items():
            found = analyses[city.name].intervals[arm]
            counts = [f"{runs[0].metrics['cases']:,}", str(len(runs))]
            rows.append(
                [city.label, str(arm), *counts, *(interval(found[name]) for name in MEASURES)]
            )
        if city.gaps:
            rows.append([city.label, "MISSING RUNS", *["-"] * (2 + len(MEASURES))])
    return Table(
        ["city", "method", "cases", "seeds", *(TITLES[name] for name in MEASURES)], rows, 2
    )


def statistics(cities: Sequence[City]) -> Table:
    rows = [
        [city.label, *(f"{city.statistics[name]:,}" for name in _STATISTICS)]
        for city in cities
        if city.statistics
    ]
    return Table(["city", *(name.replace("_", " ") for name in _STATISTICS)], rows)


def differences(analyses: Sequence[Analysis]) -> Table:
    rows = [
        [
            analysis.city.label,
            str(first),
            str(second),
            *(cell for d in found.values() for cell in (interval(d.estimate, "+.3f"), d.verdict)),
        ]
        for analysis in analyses
        for (first, second), found in analysis.differences.items()
    ]
    return Table(
        [
            "city",
            "method",
            "against",
            *(cell for name in JUDGED for cell in (TITLES[name], "verdict")),
        ],
        rows,
        3,
    )


def table3(city: City, metric: str, published: pd.DataFrame | None) -> Table:
    """The paper's Table III for one city and metric, with its own figures where they compare."""
    curves = {str(arm): city.curve(arm, metric) for arm in city.results}
    gains = {
        str(arm): average_improvement(curves[str(arm)], curves[str(plain)])
        for arm, plain in city.sampler_pairs()
    }
    if published is not None:
        rows = published[published["metric"] == metric].sort_values("k")
        curves |= {
            f"{title} (published)": rows[name].to_numpy() for name, title in _PUBLISHED.items()
        }
        gains["PU-ELVis (published)"] = average_improvement(
            curves["PU-ELVis (published)"], curves["ELVis (published)"]
        )
    return Table(
        [TITLES[metric], *(f"@{k}" for k in KS), "avg. % improvement"],
        [
            [name, *map(number, curve), number(gains[name], "+.2f") if name in gains else ""]
            for name, curve in curves.items()
        ],
    )


def by_history(analysis: Analysis, measure: str) -> Table:
    bands = analysis.by_history
    return Table(
        [
            f"{TITLES[measure]}, by user's photos",
            *(f"{band} ({cases:,} cases)" for band, (cases, _) in bands.items()),
        ],
        [
            [str(arm), *(interval(found[arm][measure]) for _, found in bands.values())]
            for arm in analysis.city.results
        ],
    )


def controls(analysis: Analysis) -> Table:
    city = analysis.city
    shares = {"fallback_share": "fell back", "rejected": "draws rejected", "masked": "slots masked"}
    shares |= {"on_taste": "negatives on taste"} if city.synthetic else {}
    rows = [
        [
            str(arm),
            number(city.mean(arm, "wrong_user_auc")),
            interval(analysis.intervals[arm][PERSONAL], "+.3f"),
            *(number(city.mean(arm, name), ".1%") for name in shares),
            ", ".join(str(run.epochs) for run in runs),
        ]
        for arm, runs in city.results.items()
    ]
    return Table(["method", "wrong user's AUC", "personal gap", *shares.values(), "epochs"], rows)


def results_frame(cities: Sequence[City], protocol: Protocol) -> pd.DataFrame:
    """One row per run, metric and k: what results.csv holds."""
    columns = "city synthetic model sampler protocol batching split_seed seed metric k value run_id"
    rows = []
    for city in cities:
        for arm, runs in city.results.items():
            for run in runs:
                method = (
                    city.name,
                    city.synthetic,
                    *arm,
                    protocol.name,
                    run.tags["batching"],
                    protocol.split_seed,
                    run.seed,
                )
                for name, value in run.metrics.items():
                    metric, _, k = name.partition("_at_")
                    rows.append((*method, metric, int(k) if k else None, value, run.run_id))
    return pd.DataFrame(rows, columns=columns.split()).astype({"k": "Int64"})
