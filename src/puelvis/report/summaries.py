"""The benchmark's tables, for people."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, MEASURES, PERSONAL, TITLES, Difference, Estimate
from puelvis.io.output import Table
from puelvis.report.analysis import Analysis, Differences
from puelvis.report.results import DatasetResults, Method

COSTS = {"train_seconds": "train s", "peak_memory_mb": "peak MB"}
CORRECTION = (
    "The 95% intervals are widened by Holm's correction over a family of pairs and measures, so a "
    "verdict is given exactly where its interval excludes zero."
)
COUNTS = ("users", "items", "photos")
SPLIT_COUNTS = ("train_photos", "validation_photos", "test_photos", "test_users")
_STATISTICS = (*COUNTS, *SPLIT_COUNTS, "identical_vectors")
_OF_ONE_RUN = {"better": "this run is ahead", "worse": "this run is behind"}


def number(value: float, layout: str = ".3f") -> str:
    """Format a value. One that rounds to zero has no minus sign."""
    return "n/a" if math.isnan(value) else format(value, re.sub(r",?\.", r"z\g<0>", layout))


def interval(estimate: Estimate, layout: str = ".3f") -> str:
    low, high = number(estimate.low, layout), number(estimate.high, layout)
    return f"{number(estimate.mean, layout)} [{low}, {high}]"


def difference_cells(difference: Difference) -> list[str]:
    """Return the cells of a difference: its interval, its adjusted p-value and its verdict."""
    shown, p = interval(difference.estimate, "+.3f"), difference.adjusted_p
    if difference.doubt == "too few users":
        return [number(difference.estimate.mean, "+.3f"), "n/a", "too few users"]
    of_one_run = difference.doubt and _OF_ONE_RUN.get(difference.on_runs)
    return [shown, "<0.001" if p < 0.001 else f"{p:.3f}", of_one_run or difference.verdict]


def protocol_note(protocol: Protocol, cities: Sequence[DatasetResults]) -> str:
    drawn = f"{protocol.name}, split seed {protocol.split_seed}"
    splits = {city.label: city.given_split or drawn for city in cities if city.statistics}
    if len(kinds := set(splits.values())) > 1:
        kinds = {f"{split} in {label}" for label, split in splits.items()}
    return (
        f"Split: {'; '.join(sorted(kinds))}. Averaged per {protocol.average}. A case counts when "
        f"its user has {protocol.min_user_photos} or more photos and it has "
        f"{protocol.min_candidates} or more candidates."
    )


def gaps_note(cities: Sequence[DatasetResults]) -> str:
    """Say what is missing, so that no file passes for a whole study."""
    gaps = [
        f"some runs of {city.label} failed" if city.results else f"{city.label} has no results"
        for city in cities
        if city.failures
    ]
    return f"Incomplete: {'; '.join(gaps)}." if gaps else ""


def doubts_note(differences: Iterable[Difference]) -> str:
    notes = {
        "one seed": " One seed gives no verdict on a method, only on the two runs: use --seeds 5.",
        "too few users": f" Fewer than {paired.FEWEST_USERS} counted users give no verdict.",
    }
    doubts = {difference.doubt for difference in differences}
    return "".join(note for doubt, note in notes.items() if doubt in doubts)


def main_table(
    cities: Sequence[DatasetResults], analyses: Sequence[Analysis], protocol: Protocol
) -> Table:
    header = ["city", "method", "cases", "users", "seeds", *TITLES.values(), *COSTS.values()]
    rows, by_name = [], {analysis.city.name: analysis for analysis in analyses}
    for city in cities:
        for method, runs in city.results.items():
            analysis = by_name[city.name]
            counts = (f"{n:,}" for n in (runs[0].metrics["cases"], analysis.users, len(runs)))
            found = (interval(analysis.intervals[method][name]) for name in MEASURES)
            rows.append([city.label, str(method), *counts, *found, *cost_cells(city, method)])
        for missing in dict.fromkeys(failure.method for failure in city.failures):
            name = f"MISSING RUNS of {missing}" if missing else "MISSING RUNS"
            rows.append([city.label, name, *["-"] * (len(header) - 2)])
    note = (
        "Test means with 95% intervals over users and, where there are several, seeds. Time and "
        "memory are those of one run, on average. "
    )
    return Table(header, rows, 2, note + protocol_note(protocol, cities))


def cost_cells(city: DatasetResults, method: Method) -> list[str]:
    seconds, megabytes = (city.mean(method, name) for name in COSTS)
    return [number(seconds, ",.1f"), number(megabytes, ",.0f")]


def differences(found: Sequence[tuple[DatasetResults, Differences]], protocol: Protocol) -> Table:
    listed = [(city, *entry) for city, pairs in found for entry in pairs.items()]
    rows = [
        [city.label, *map(str, pair), *chain(*map(difference_cells, judged.values()))]
        for city, pair, judged in listed
    ]
    measures = (cell for name in JUDGED for cell in (TITLES[name], "adjusted p", "verdict"))
    doubts = doubts_note(each for *_, judged in listed for each in judged.values())
    note = f"The method minus its rival, on the same cases and seeds. {CORRECTION}{doubts} "
    note += protocol_note(protocol, [city for city, _ in found])
    return Table(["city", "method", "against", *measures], rows, 3, note)


def statistics(cities: Sequence[DatasetResults]) -> Table:
    rows = [
        [city.label, *(f"{city.statistics[name]:,}" for name in _STATISTICS)]
        for city in cities
        if city.statistics
    ]
    note = "Identical vectors: held-out photos whose vector equals a training photo's."
    return Table(["city", *(name.replace("_", " ") for name in _STATISTICS)], rows, note=note)


def by_history(analysis: Analysis) -> list[Table]:
    bands = analysis.by_history()
    header = [f"{band} ({cases:,} cases)" for band, (cases, _) in bands.items()]
    tables = []
    for measure in JUDGED:
        rows = [
            [str(method), *(interval(found[method][measure]) for _, found in bands.values())]
            for method in analysis.city.results
        ]
        tables.append(Table([f"{TITLES[measure]}, by user's photos", *header], rows))
    return tables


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
