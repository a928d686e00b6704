"""The paper's tables: its published figures, and ours in its form and in LaTeX."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import count, product
from string import ascii_lowercase

import numpy as np
import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.data.cities import CITIES
from puelvis.evaluation.expected import KS
from puelvis.evaluation.paired import JUDGED
from puelvis.io.text_table import Table, latex_text
from puelvis.report.analysis import Analysis, paper_pairs, sampler_pairs
from puelvis.report.results import DatasetResults, Method
from puelvis.report.summaries import (
    CORRECTION,
    TITLES,
    doubts_note,
    number,
    protocol_note,
    warnings_note,
)


def table3() -> pd.DataFrame:
    with files("puelvis.report").joinpath("paper_table3.csv").open() as file:
        return pd.read_csv(file, comment="#")


def average_improvement(pu: np.ndarray, uniform: np.ndarray) -> float:
    """The paper's "average % improvement": the ratio of the two curves' sums, minus one."""
    return float(100 * (pu.sum() / uniform.sum() - 1)) if uniform.sum() else np.nan


def published_for(city: DatasetResults, protocol: Protocol) -> pd.DataFrame | None:
    """Return the city's rows of Table III, if its counts and the protocol are the paper's."""
    if city.synthetic or protocol.but(split_seed=0).model_dump() != Protocol().model_dump():
        return None
    ours = tuple(city.statistics.get(name) for name in ("users", "items", "photos"))
    name = next((name for name, counts in CITIES.items() if counts[:3] == ours), None)
    return table3().query("city == @name") if name else None


_IN_THE_PAPER = {"random": "random", "elvis_uniform": "ELVis", "elvis_pu": "PU-ELVis"}


def curves_table(city: DatasetResults, metric: str, in_the_paper: pd.DataFrame | None) -> Table:
    """The paper's Table III for one city and metric, with its own figures where they compare."""
    curves = {str(method): city.curve(method, metric) for method in city.results}
    pairs = [*sampler_pairs(city.results), *paper_pairs(city.results)]
    rivals = {(str(first), second.sampler): str(second) for first, second in pairs}
    if in_the_paper is not None:
        rows = in_the_paper[in_the_paper["metric"] == metric].sort_values("k")
        for name, title in _IN_THE_PAPER.items():
            curves[f"{title} (in the paper)"] = rows[name].to_numpy()
        rivals["PU-ELVis (in the paper)", "published"] = "ELVis (in the paper)"
    samplers = dict.fromkeys(sampler for _, sampler in rivals)

    def gain(name: str, sampler: str) -> str:
        rival = rivals.get((name, sampler))
        return number(average_improvement(curves[name], curves[rival]), "+.2f") if rival else ""

    return Table(
        [TITLES[metric], *(f"@{k}" for k in KS), *(f"% over {sampler}" for sampler in samplers)],
        [
            [name, *map(number, curve), *(gain(name, sampler) for sampler in samplers)]
            for name, curve in curves.items()
        ],
    )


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
        f"Seeds: {' or '.join(map(str, seeds))}. Below each mean is its 95% interval. The best is "
        "in bold, if its AUC is significantly above chance. Superscripts name the rows that a "
        f"method beats. {scope}. {CORRECTION}{doubts_note(compared)} "
        f"{protocol_note(protocol)}{warnings_note(analyses)}"
    )
    note += r" $^\dagger$Synthetic data." * any(city.synthetic for city in cities)

    tables = []
    for measure in JUDGED:
        rows = []
        for method, letter in letters.items():
            means = (_cell(analysis, method, measure, letters) for analysis in analyses)
            rows.append([letter, latex_text(str(method)), *means])
            rows.append(["", "", *(_interval(analysis, method, measure) for analysis in analyses)])
        # Marks follow the digits, which line up only on the left.
        tabular = Table(["", "method", *header], rows, len(header) + 2).render("latex_raw", str)
        tables.append(
            f"\\begin{{table}}\n\\centering\\small\\setlength{{\\tabcolsep}}{{3pt}}\n{tabular}\n"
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
    is_best = means[method] == max(means.values()) and method in analysis.above_chance
    return (f"\\textbf{{{shown}}}" if is_best else shown) + marks


def _interval(analysis: Analysis, method: Method, measure: str) -> str:
    if method not in analysis.intervals:
        return ""
    found = analysis.intervals[method][measure]
    # Without the leading zeros, six datasets fit the width of a page.
    low, high = (number(end).removeprefix("0") for end in (found.low, found.high))
    return f"{{\\scriptsize[{low},\\,{high}]}}"
