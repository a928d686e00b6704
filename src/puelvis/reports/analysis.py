"""The statistics of one city: each method's intervals, and every paired difference."""

from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from puelvis.core.arrays import FloatArray
from puelvis.core.settings import Protocol
from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, MEASURES, Difference, Estimate
from puelvis.reports.results import Arm, City
from puelvis.sampling.diagnostics import history_band

PERSONAL = "personal"


@dataclass(frozen=True)
class Analysis:
    city: City
    intervals: dict[Arm, dict[str, Estimate]]
    """Each of MEASURES, and PERSONAL: the AUC for the true user minus that for a wrong one."""
    differences: dict[tuple[Arm, Arm], dict[str, Difference]]
    by_history: dict[str, tuple[int, dict[Arm, dict[str, Estimate]]]]
    """For each band of history length, its number of cases and each method's intervals."""


def analyse(city: City, protocol: Protocol) -> Analysis:
    cases = next(iter(city.results.values()))[0].cases
    counted = cases["counted"]

    def tables(arm: Arm, rows: pd.Series, other: Arm | None = None) -> list[pd.DataFrame]:
        shared = {run.seed for run in city.results[other or arm]}
        return [run.cases[rows] for run in city.results[arm] if run.seed in shared]

    def intervals(rows: pd.Series, measures: list[str]) -> dict[Arm, dict[str, Estimate]]:
        series = [_values(tables(arm, rows), name) for arm in city.results for name in measures]
        found = iter(paired.estimates(series, cases[rows], protocol.average))
        return {arm: {name: next(found) for name in measures} for arm in city.results}

    pairs = [(first, second) for first, second in _pairs(city) if tables(first, counted, second)]
    sides = [
        (tables(first, counted, second), tables(second, counted, first)) for first, second in pairs
    ]
    # The filter on history is lifted here, or every band but the last would be empty.
    eligible, bands = (
        cases["candidates"] >= protocol.min_candidates,
        history_band(cases["history"].to_numpy()),
    )
    return Analysis(
        city,
        intervals(counted, [*MEASURES, PERSONAL]),
        dict(zip(pairs, paired.compare(sides, protocol.average), strict=True)),
        {
            band: (int(rows.sum()), intervals(rows, list(JUDGED)))
            for band in bands.categories
            if (rows := eligible & (bands == band)).any()
        },
    )


def _values(runs: list[pd.DataFrame], measure: str) -> FloatArray:
    if measure == PERSONAL:
        return paired.values(runs, "auc") - paired.values(runs, "auc", "wrong_")
    return paired.values(runs, measure)


def _pairs(city: City) -> list[tuple[Arm, Arm]]:
    """Each sampler against uniform; then every two models, each with uniform where it has it."""
    plain: dict[str, Arm] = {}
    for arm in city.results:
        if arm.model not in plain or arm.sampler == "uniform":
            plain[arm.model] = arm
    models = [(later, earlier) for earlier, later in combinations(plain.values(), 2)]
    return city.sampler_pairs() + models
