"""The statistics of each city, and the answer that they give together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.evaluation import paired
from puelvis.evaluation.paired import JUDGED, MEASURES, PERSONAL, Difference, Estimate, Side
from puelvis.evaluation.ranking import KS
from puelvis.report.results import DatasetResults, Method, Pair
from puelvis.sampling.diagnostics import history_band

QUESTIONS = {
    ("pu", "uniform"): ("PU", "non-PU"),
    ("pu", "published"): ("PU", "the published negatives"),
    ("uniform", "published"): ("Non-PU", "the published negatives"),
}
"""The samplers that the paper's study sets against each other, and what the report calls them."""

ENOUGH_SEEDS = 5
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


class Analysis:
    """The intervals and the paired differences of one city."""

    def __init__(
        self, city: DatasetResults, protocol: Protocol, baseline: Method | None = None
    ) -> None:
        self.city, self._protocol = city, protocol
        self.users = city.cases["user"][city.cases["counted"]].nunique()
        """Those with a case that counts."""
        self.intervals = self._intervals([*MEASURES, PERSONAL])
        self.on_paper = self._compare(paper_pairs(city.results))
        """The pairs that answer the paper's questions, whatever the baseline."""
        self.differences = self._compare(chosen_pairs(city.results, baseline))

    def beats_chance(self, method: Method) -> bool:
        """Whether the interval of its AUC lies above 0.5."""
        return method.model != "random" and self.intervals[method]["auc"].low > 0.5

    def other_pairs(self, *, with_random: bool) -> Differences:
        """Return the pairs that are not the paper's: those with a random order, or the rest."""
        return {
            pair: found
            for pair, found in self.differences.items()
            if pair not in self.on_paper and any(m.model == "random" for m in pair) == with_random
        }

    def by_history(self) -> dict[str, tuple[int, Intervals]]:
        """For each band of history length, return its number of cases and the intervals."""
        cases = self.city.cases
        # The filter on history is lifted here, or every band but the last would be empty.
        eligible = cases["candidates"] >= self._protocol.min_candidates
        bands = history_band(cases["history"].to_numpy())
        return {
            band: (int(rows.sum()), self._intervals(JUDGED, rows))
            for band in bands.categories
            if (rows := eligible & (bands == band)).any()
        }

    def curve(self, metric: str, method: Method) -> list[Estimate]:
        """Return Recall or NDCG at each k."""
        side = self._side(method, self.city.siblings(method))
        return [paired.interval(side, f"{metric}_at_{k}", self._protocol.average) for k in KS]

    def gain(self, metric: str, pair: Pair) -> list[Estimate]:
        """Return a pair's difference at each k, with intervals as wide as the tables'."""
        first, second = (self._side(method, self.city.siblings(method)) for method in pair)
        compared = self.differences | self.on_paper
        tested = compared.get(pair) or compared.get(pair[::-1])
        level = tested["ndcg_at_10"].level if tested else paired.LEVEL
        average = self._protocol.average
        return [paired.difference(first, second, f"{metric}_at_{k}", average, level) for k in KS]

    def _side(
        self, method: Method, beside: Sequence[Method] = (), rows: pd.Series | None = None
    ) -> Side:
        rows = self.city.cases["counted"] if rows is None else rows
        runs = [run.cases[rows] for run in self.city.runs(method, *beside)]
        return Side(runs, method.is_deterministic)

    def _intervals(self, measures: Sequence[str], rows: pd.Series | None = None) -> Intervals:
        sides = {method: self._side(method, rows=rows) for method in self.city.results}
        return {
            method: {name: paired.interval(side, name, self._protocol.average) for name in measures}
            for method, side in sides.items()
        }

    def _compare(self, pairs: list[Pair]) -> Differences:
        pairs = [pair for pair in pairs if self.city.runs(*pair)]
        found: Differences = {}
        for family in families(pairs):
            sides = [(self._side(a, [b]), self._side(b, [a])) for a, b in family]
            tested = paired.compare_pairs(sides, self._protocol.average)
            found |= dict(zip(family, tested, strict=True))
        return {pair: found[pair] for pair in pairs}


def chance_warning(analyses: Sequence[Analysis]) -> str | None:
    """Name the cities in which no method was shown to beat chance, and say what would help."""
    flat = [
        analysis.city
        for analysis in analyses
        if any(method.model != "random" for method in analysis.intervals)
        and not any(map(analysis.beats_chance, analysis.intervals))
    ]
    if not flat:
        return None
    seeds = min(len(runs) for city in flat for runs in city.results.values())
    advice = "More epochs or more test cases may change that."
    if seeds < ENOUGH_SEEDS:
        advice = f"Use more seeds (--seeds {ENOUGH_SEEDS}) before you conclude that nothing learnt."
    return (
        f"Nothing beat chance in {', '.join(city.label for city in flat)}: no interval of AUC "
        f"there lies wholly above 0.5. {advice}"
    )


Findings = list[tuple[Analysis, Pair, dict[str, Difference]]]


class Conclusion(NamedTuple):
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}. {self.detail}"


def answers(analyses: Sequence[Analysis], cities: int, baseline: Method | None) -> list[Conclusion]:
    """Say where PU won, and where each method beat its rival, of so many cities in all.

    Without a baseline, the other pairs are told only where the paper's question was not asked.
    """
    on_paper: dict[Pair, Findings] = defaultdict(list)
    others: dict[Pair, Findings] = defaultdict(list)
    for analysis in analyses:
        for pair, found in analysis.on_paper.items():
            on_paper[pair].append((analysis, pair, found))
        for pair, found in analysis.differences.items():
            is_asked = baseline or not (analysis.on_paper or pair[1].model == "random")
            if is_asked and not paper_pairs(pair):
                others[pair].append((analysis, pair, found))
    told = []
    for (first, second), findings in on_paper.items():
        ours, theirs = QUESTIONS[first.sampler, second.sampler]
        ours += f" ({', '.join(first.variation)})" if first.varied else ""
        told.append(_answer(ours, theirs, findings, cities, f"{first} against {second}"))
    return told + [_answer(str(a), str(b), found, cities) for (a, b), found in others.items()]


def _answer(
    first: str, second: str, findings: Findings, cities: int, which: str = ""
) -> Conclusion:
    outcomes = Counter(_outcome(*finding) for finding in findings)
    headline = f"{first} beat {second} in {outcomes.pop('won', 0)} of {_cities(len(findings))}"
    remarks = [f"It {outcome} in {count}." for outcome, count in sorted(outcomes.items())]
    if synthetic := sum(analysis.city.synthetic for analysis, *_ in findings):
        headline += " (synthetic)" if synthetic == len(findings) else f" ({synthetic} synthetic)"
    if any(d.doubt == "one seed" for *_, found in findings for d in found.values()):
        headline += ", in these runs"
        remarks.append("One seed gives no verdict on the method.")
    if missing := cities - len(findings):
        remarks.append(f"{_cities(missing)} had no runs of this pair.")
    return Conclusion(headline, " ".join([f"That is {which}.", *remarks] if which else remarks))


def _outcome(analysis: Analysis, pair: Pair, found: dict[str, Difference]) -> str:
    verdicts = {difference.on_runs for difference in found.values()} - {"inconclusive"}
    if any(difference.doubt == "too few users" for difference in found.values()):
        return "had too few users"
    is_below_chance = analysis.intervals[pair[1]]["auc"].high < 0.5
    if "better" in verdicts and is_below_chance and not analysis.beats_chance(pair[0]):
        return "was ahead only because its rival was worse than chance"
    if len(verdicts) == 1:
        return "won" if "better" in verdicts else "lost"
    return "won one measure and lost the other" if verdicts else "was inconclusive"


def _cities(count: int) -> str:
    return f"{count} {'city' if count == 1 else 'cities'}"
