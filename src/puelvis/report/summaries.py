"""The benchmark's tables, for people."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation.paired import FEWEST_USERS, JUDGED, MEASURES, PERSONAL, Difference, Estimate
from puelvis.io.text_table import Table
from puelvis.report.analysis import Analysis, Differences
from puelvis.report.results import DatasetResults

TITLES = {
    "auc": "AUC",
    "ndcg_at_10": "NDCG@10",
    "recall_at_10": "Recall@10",
    "recall": "Recall",
    "ndcg": "NDCG",
}
CORRECTION = (
    "Verdicts are at the 5% level, after Holm's correction over both measures of a family of "
    "pairs in one city. Each pair of one model's pu, uniform and published negatives is a family, "
    "that model's other pairs are one, and the pairs of different models are one."
)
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
_OF_ONE_RUN = {"better": "this run is ahead", "worse": "this run is behind"}


def number(value: float, layout: str = ".3f") -> str:
    """Format a value. One that rounds to zero has no minus sign."""
    return "n/a" if math.isnan(value) else format(value, layout.replace(".", "z."))


def interval(estimate: Estimate, layout: str = ".3f") -> str:
    low, high = number(estimate.low, layout), number(estimate.high, layout)
    return f"{number(estimate.mean, layout)} [{low}, {high}]"


def difference_cells(difference: Difference) -> list[str]:
    """Return the cells of a difference: its interval, its adjusted p-value and its verdict."""
    shown, p = interval(difference.estimate, "+.3f"), difference.adjusted_p
    if difference.doubt == "too few users":
        return [shown, "n/a", "too few users"]
    of_one_run = difference.doubt and _OF_ONE_RUN.get(difference.on_runs)
    return [shown, "<0.001" if p < 0.001 else f"{p:.3f}", of_one_run or difference.verdict]


def protocol_note(protocol: Protocol) -> str:
    return (
        f"Protocol {protocol.name}, split seed {protocol.split_seed}, averaged per "
        f"{protocol.average}. A case counts when its user has {protocol.min_user_photos} or more "
        f"photos and it has {protocol.min_candidates} or more candidates."
    )


def doubts_note(differences: Iterable[Difference]) -> str:
    notes = {
        "one seed": " One seed gives no verdict on a method, only on the two runs: use --seeds 5.",
        "too few users": f" Fewer than {FEWEST_USERS} counted users give no verdict.",
    }
    doubts = {difference.doubt for difference in differences}
    return "".join(note for doubt, note in notes.items() if doubt in doubts)


def warnings_note(analyses: Iterable[Analysis]) -> str:
    return "".join(f" {analysis.warning}" for analysis in analyses if analysis.warning)


def main_table(
    cities: Sequence[DatasetResults], analyses: Sequence[Analysis], protocol: Protocol
) -> Table:
    rows, by_name = [], {analysis.city.name: analysis for analysis in analyses}
    for city in cities:
        for method, runs in city.results.items():
            analysis = by_name[city.name]
            counts = (f"{n:,}" for n in (runs[0].metrics["cases"], analysis.users, len(runs)))
            found = (interval(analysis.intervals[method][name]) for name in MEASURES)
            rows.append([city.label, str(method), *counts, *found])
        for missing in dict.fromkeys(failure.method for failure in city.failures):
            name = f"MISSING RUNS of {missing}" if missing else "MISSING RUNS"
            rows.append([city.label, name, *["-"] * (3 + len(MEASURES))])
    header = ["city", "method", "cases", "users", "seeds", *(TITLES[name] for name in MEASURES)]
    note = "Test means with 95% intervals over users and, where there are several, seeds. "
    return Table(header, rows, 2, note + protocol_note(protocol))


def differences(found: Sequence[tuple[DatasetResults, Differences]], protocol: Protocol) -> Table:
    listed = [(city, *entry) for city, pairs in found for entry in pairs.items()]
    rows = [
        [
            city.label,
            *map(str, pair),
            *(cell for d in judged.values() for cell in difference_cells(d)),
        ]
        for city, pair, judged in listed
    ]
    measures = (cell for name in JUDGED for cell in (TITLES[name], "adjusted p", "verdict"))
    note = (
        "The method minus its rival, on the same cases and seeds, with 95% intervals that are not "
        f"corrected. {CORRECTION}"
        f"{doubts_note(d for *_, judged in listed for d in judged.values())} "
    )
    return Table(["city", "method", "against", *measures], rows, 3, note + protocol_note(protocol))


def statistics(cities: Sequence[DatasetResults]) -> Table:
    rows = [
        [city.label, *(f"{city.statistics[name]:,}" for name in _STATISTICS)]
        for city in cities
        if city.statistics
    ]
    note = "Identical vectors: held-out photos whose vector equals a training photo's."
    return Table(["city", *(name.replace("_", " ") for name in _STATISTICS)], rows, note=note)


def by_history(analysis: Analysis, measure: str) -> Table:
    bands = analysis.by_history
    return Table(
        [
            f"{TITLES[measure]}, by user's photos",
            *(f"{band} ({cases:,} cases)" for band, (cases, _) in bands.items()),
        ],
        [
            [str(method), *(interval(found[method][measure]) for _, found in bands.values())]
            for method in analysis.city.results
        ],
    )


def controls(analysis: Analysis) -> Table:
    city = analysis.city
    shares = {"fallback_share": "fell back", "rejected": "draws rejected", "masked": "slots masked"}
    if any(method.sampler == "published" for method in city.results):
        shares["own"] = "negatives by the user"
    if any(city.mean(method, "weight") < 1 for method in city.results):
        shares["weight"] = "mean weight of a draw"
    shares |= {"on_taste": "negatives on taste"} if city.synthetic else {}
    rows = [
        [
            str(method),
            number(city.mean(method, "wrong_user_auc")),
            interval(analysis.intervals[method][PERSONAL], "+.3f"),
            *(number(city.mean(method, name), ".1%") for name in shares),
            ", ".join(str(run.epochs) for run in runs),
        ]
        for method, runs in city.results.items()
    ]
    return Table(["method", "wrong user's AUC", "personal gap", *shares.values(), "epochs"], rows)


def premise(found: pd.DataFrame) -> Table:
    """The table of `check_samplers`."""
    shares = {
        "rejected": "rejected",
        "favourites_before": "favourites before",
        "favourites_after": "after",
        "favourites_removed": "favourites removed",
        "negatives_lost": "negatives lost",
    }
    rows = [
        [
            *(row["sampler"], str(row["uploads"]), f"{row['people']:,}"),
            *(number(row[name], ".1%") for name in shares),
            interval(Estimate(row["advantage"], row["low"], row["high"], math.nan), "+.3f"),
        ]
        for row in found.to_dict("records")
    ]
    note = (
        "The uploads are simulated. Before and after are the hidden favourites' share of all draws "
        "and of the accepted ones. The advantage is removed minus lost, with a 95% interval over "
        "people: 0 for a blind rule, and 1 for a perfect one."
    )
    return Table(["sampler", "uploads", "people", *shares.values(), "advantage"], rows, note=note)
