"""The statistics of one city: each method's intervals, and every paired difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, MEASURES, PERSONAL, Difference, Estimate, Side
from puelvis.report.pairs import chosen_pairs, families, paper_pairs
from puelvis.report.results import DatasetResults, Method, Pair
from puelvis.sampling.diagnostics import history_band

Intervals = dict[Method, dict[str, Estimate]]
Differences = dict[Pair, dict[str, Difference]]


@dataclass(frozen=True)
class Analysis:
    city: DatasetResults
    users: int
    """Those with a case that counts."""
    intervals: Intervals
    """Each of MEASURES, and PERSONAL."""
    above_chance: set[Method]
    """The methods whose AUC is significantly above 0.5."""
    on_paper: Differences
    """The pairs that answer the paper's questions, whatever the baseline."""
    differences: Differences
    by_history: dict[str, tuple[int, Intervals]]
    """For each band of history length, its number of cases and each method's intervals."""

    @property
    def warning(self) -> str | None:
        if self.above_chance or all(method.model == "random" for method in self.intervals):
            return None
        return (
            f"Nothing beat chance in {self.city.label}: no method's AUC is significantly above "
            "0.5, so none is a winner. More epochs or more test cases may change that."
        )


def analyse(city: DatasetResults, protocol: Protocol, baseline: Method | None = None) -> Analysis:
    cases, methods = city.cases, list(city.results)
    counted = cases["counted"]

    def side(rows: pd.Series, method: Method, *beside: Method) -> Side:
        return Side([run.cases[rows] for run in city.runs(method, *beside)], method.is_steady)

    def intervals(rows: pd.Series, measures: Sequence[str]) -> Intervals:
        sides = {method: side(rows, method) for method in methods}
        return {
            method: {name: paired.interval(runs, name, protocol.average) for name in measures}
            for method, runs in sides.items()
        }

    def judge(pairs: list[Pair]) -> Differences:
        pairs = [pair for pair in pairs if city.runs(*pair)]
        found: Differences = {}
        for family in families(pairs):
            sides = [(side(counted, a, b), side(counted, b, a)) for a, b in family]
            found |= dict(zip(family, paired.judge(sides, protocol.average), strict=True))
        return {pair: found[pair] for pair in pairs}

    # The filter on history is lifted here, or every band but the last would be empty.
    eligible = cases["candidates"] >= protocol.min_candidates
    bands = history_band(cases["history"].to_numpy())
    tried = [method for method in methods if method.model != "random"]
    beat_chance = paired.beat_chance([side(counted, m) for m in tried], protocol.average)
    return Analysis(
        city,
        cases["user"][counted].nunique(),
        intervals(counted, [*MEASURES, PERSONAL]),
        set(compress(tried, beat_chance)),
        judge(paper_pairs(methods)),
        judge(chosen_pairs(methods, baseline)),
        {
            band: (int(rows.sum()), intervals(rows, JUDGED))
            for band in bands.categories
            if (rows := eligible & (bands == band)).any()
        },
    )
