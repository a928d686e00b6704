"""The statistics of one city: each method's intervals, and the paired differences."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, compress, permutations

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, MEASURES, PERSONAL, Difference, Estimate, Side
from puelvis.report.results import DatasetResults, Method, Pair
from puelvis.sampling.diagnostics import history_band

QUESTIONS = {
    ("pu", "uniform"): ("PU", "non-PU"),
    ("pu", "published"): ("PU", "the published negatives"),
    ("uniform", "published"): ("Non-PU", "the published negatives"),
}
"""The samplers that the paper's study sets against each other, and what the report calls them."""

_PLAINNESS = {"none": 0, "published": 1, "uniform": 2}


def sampler_pairs(methods: Collection[Method]) -> list[Pair]:
    """Pair each sampler with uniform negatives under the same model and settings."""
    return [
        (first, second)
        for first, second in permutations(methods, 2)
        if second.sampler == "uniform" and _differ_in_sampler(first, second)
    ]


def paper_pairs(methods: Collection[Method]) -> list[Pair]:
    return [
        (first, second)
        for samplers in QUESTIONS
        for first, second in permutations(methods, 2)
        if (first.sampler, second.sampler) == samplers and _differ_in_sampler(first, second)
    ]


def chosen_pairs(methods: Collection[Method], baseline: Method | None) -> list[Pair]:
    """Pair all with the baseline. Without one, pair each model's methods, and then the models."""
    if baseline:
        return [(method, baseline) for method in methods if method != baseline in methods]
    ordered = sorted(methods, key=lambda m: (_PLAINNESS.get(m.sampler, 3), m.loss is not None))
    within = [
        (later, earlier)
        for earlier, later in combinations(ordered, 2)
        if earlier.model == later.model and (earlier.parts == later.parts or _agree(earlier, later))
    ]
    plain: dict[str, Method] = {}
    for method in sorted(methods, key=lambda m: (m.is_trained, m.sampler != "uniform")):
        plain.setdefault(method.model, method)
    return within + [(later, earlier) for earlier, later in combinations(plain.values(), 2)]


def families(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Group the pairs so that listing more methods changes no verdict on the paper's questions."""
    grouped: dict[Hashable, list[Pair]] = defaultdict(list)
    for first, second in pairs:
        if paper_pairs([first, second]):
            family: Hashable = first.model, first.loss, frozenset([first.sampler, second.sampler])
        else:
            family = first.model if first.model == second.model else None
        grouped[family].append((first, second))
    return list(grouped.values())


def _differ_in_sampler(first: Method, second: Method) -> bool:
    same = (first.model, first.loss) == (second.model, second.loss) and _agree(first, second)
    return same and first.sampler != second.sampler


def _agree(first: Method, second: Method) -> bool:
    """Whether no setting that is varied in both has two values."""
    theirs = dict(second.varied)
    return all(theirs.get(name, value) == value for name, value in first.varied)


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
