"""The table for a paper: methods by datasets, with the best in bold and marks of significance."""

from collections.abc import Sequence
from itertools import count, product
from string import ascii_lowercase

from puelvis.core.settings import Protocol
from puelvis.evaluation.paired import JUDGED
from puelvis.reports.analysis import Analysis
from puelvis.reports.results import Method
from puelvis.reports.summaries import CORRECTION, TITLES, doubts_note, protocol_note
from puelvis.reports.table import Table, latex_text


def paper_tables(analyses: Sequence[Analysis], protocol: Protocol, baseline: Method | None) -> str:
    """Return a `table` environment for each judged measure. They need no LaTeX package."""
    methods = dict.fromkeys(method for analysis in analyses for method in analysis.intervals)
    names = ("".join(name) for n in count(1) for name in product(ascii_lowercase, repeat=n))
    letters = dict(zip(methods, names, strict=False))
    cities = [analysis.city for analysis in analyses]
    header = [latex_text(city.name) + r"$^\dagger$" * city.synthetic for city in cities]

    seeds = sorted({len(runs) for city in cities for runs in city.results.values()})
    compared = [
        d for each in analyses for found in each.differences.values() for d in found.values()
    ]
    scope = (
        f"Only pairs with {baseline} are tested"
        if baseline
        else "Pairs are tested within each model, and between the models' plain methods"
    )
    note = latex_text(
        f"Seeds: {' or '.join(map(str, seeds))}. The best is in bold. Superscripts name the rows "
        f"that a method beats. {scope}. {CORRECTION}{doubts_note(compared)} "
        + protocol_note(protocol)
    )
    note += r" $^\dagger$Synthetic data." * any(city.synthetic for city in cities)

    tables = []
    for measure in JUDGED:
        rows = [
            [
                letter,
                latex_text(str(method)),
                *(_cell(a, method, measure, letters) for a in analyses),
            ]
            for method, letter in letters.items()
        ]
        # Marks follow the digits, which line up only on the left.
        tabular = Table(["", "method", *header], rows, len(header) + 2).spelt("latex_raw", str)
        tables.append(
            f"\\begin{{table}}\n\\centering\\small\n{tabular}\n"
            f"\\caption{{Mean test {TITLES[measure]}. {note}}}\n\\end{{table}}\n"
        )
    return "\n".join(tables)


def _cell(analysis: Analysis, method: Method, measure: str, letters: dict[Method, str]) -> str:
    if method not in analysis.intervals:
        return "--"
    means = {each: round(found[measure].mean, 3) for each, found in analysis.intervals.items()}
    shown = f"{means[method]:.3f}"
    beaten = sorted(
        letters[loser]
        for pair, found in analysis.differences.items()
        for verdict, (winner, loser) in (("better", pair), ("worse", pair[::-1]))
        if winner == method and found[measure].verdict == verdict
    )
    marks = f"\\textsuperscript{{{','.join(beaten)}}}" if beaten else ""
    return (f"\\textbf{{{shown}}}" if means[method] == max(means.values()) else shown) + marks
