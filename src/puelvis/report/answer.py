"""The sentences with which a report opens."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from puelvis.evaluation.paired import Difference
from puelvis.report.analysis import QUESTIONS, Analysis, paper_pairs
from puelvis.report.results import Method, Pair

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
