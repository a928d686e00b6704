"""The statistics of each city, and the answer that they give together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, compress, permutations
from typing import NamedTuple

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
        return Side(
            [run.cases[rows] for run in city.runs(method, *beside)], method.is_deterministic
        )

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
            found |= dict(zip(family, paired.compare_pairs(sides, protocol.average), strict=True))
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


Findings = list[tuple[Analysis, dict[str, Difference]]]


class Conclusion(NamedTuple):
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}. {self.detail}"


def answers(analyses: Sequence[Analysis], cities: int, baseline: Method | None) -> list[Conclusion]:
    """Say where PU won, and where each method beat the baseline, of so many cities in all."""
    on_paper: dict[Pair, Findings] = defaultdict(list)
    on_baseline: dict[Pair, Findings] = defaultdict(list)
    for analysis in analyses:
        for pair, found in analysis.on_paper.items():
            on_paper[pair].append((analysis, found))
        for pair, found in analysis.differences.items():
            if baseline and not paper_pairs(pair):
                on_baseline[pair].append((analysis, found))
    return [
        *(
            _answer(*_in_the_papers_words(a, b), findings, cities, f"{a} against {b}")
            for (a, b), findings in on_paper.items()
        ),
        *(_answer(str(a), str(b), findings, cities) for (a, b), findings in on_baseline.items()),
    ]


def _in_the_papers_words(first: Method, second: Method) -> tuple[str, str]:
    ours, theirs = QUESTIONS[first.sampler, second.sampler]
    return f"{ours} ({', '.join(first.variation)})" if first.varied else ours, theirs


def _answer(
    first: str, second: str, findings: Findings, cities: int, which: str = ""
) -> Conclusion:
    outcomes = Counter(_outcome(*finding) for finding in findings)
    headline = f"{first} beat {second} in {outcomes.pop('won', 0)} of {_cities(len(findings))}"
    remarks = [f"It {outcome} in {count}." for outcome, count in sorted(outcomes.items())]
    if synthetic := sum(analysis.city.synthetic for analysis, _ in findings):
        headline += " (synthetic)" if synthetic == len(findings) else f" ({synthetic} synthetic)"
    if any(d.doubt == "one seed" for _, found in findings for d in found.values()):
        headline += ", in these runs"
        remarks.append("One seed gives no verdict on the method.")
    if missing := cities - len(findings):
        remarks.append(f"{_cities(missing)} had no runs of this pair.")
    return Conclusion(headline, " ".join([f"That is {which}.", *remarks] if which else remarks))


def _outcome(analysis: Analysis, found: dict[str, Difference]) -> str:
    verdicts = {difference.on_runs for difference in found.values()} - {"inconclusive"}
    if any(difference.doubt == "too few users" for difference in found.values()):
        return "had too few users"
    if verdicts and not analysis.above_chance:
        return "differed, with neither above chance,"
    if len(verdicts) == 1:
        return "won" if "better" in verdicts else "lost"
    return "won one measure and lost the other" if verdicts else "was inconclusive"


def _cities(count: int) -> str:
    return f"{count} {'city' if count == 1 else 'cities'}"
