"""The paper's tables: its published figures, and ours in its form and in LaTeX."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import count, product
from string import ascii_lowercase

import numpy as np
import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.data.cities import CITIES
from puelvis.evaluation.paired import JUDGED, TITLES
from puelvis.evaluation.ranking import KS
from puelvis.io.output import Table, latex_text
from puelvis.report.analysis import Analysis, chance_warning, paper_pairs, sampler_pairs
from puelvis.report.results import DatasetResults, Method
from puelvis.report.summaries import (
    COUNTS,
    SPLIT_COUNTS,
    cost_cells,
    doubts_note,
    gaps_note,
    number,
    protocol_note,
)

CURVES = {"recall": "Recall", "ndcg": "NDCG"}
_IN_THE_PAPER = {"random": "random", "elvis_uniform": "ELVis", "elvis_pu": "PU-ELVis"}
_ROWS_A_PAGE = 54
_LAYOUT = r"\small\setlength{\tabcolsep}{3pt}"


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
    ours = tuple(city.statistics.get(name) for name in COUNTS)
    name = next((name for name, counts in CITIES.items() if counts[:3] == ours), None)
    return table3().query("city == @name") if name else None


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
        [CURVES[metric], *(f"@{k}" for k in KS), *(f"% over {sampler}" for sampler in samplers)],
        [
            [name, *map(number, curve), *(gain(name, sampler) for sampler in samplers)]
            for name, curve in curves.items()
        ],
    )


class LatexTables:
    """The tables of paper.tex. They need no LaTeX package."""

    def __init__(
        self,
        cities: Sequence[DatasetResults],
        analyses: Sequence[Analysis],
        protocol: Protocol,
        baseline: Method | None,
    ) -> None:
        self._cities, self._protocol, self._baseline = cities, protocol, baseline
        self._analyses = {analysis.city.name: analysis for analysis in analyses}
        methods = dict.fromkeys(method for city in cities for method in city.results)
        names = ("".join(name) for n in count(1) for name in product(ascii_lowercase, repeat=n))
        self._letters = dict(zip(methods, names, strict=False))

    def __str__(self) -> str:
        """The paper's Tables I to III, and then each headline measure and the cost by dataset."""
        tables = [
            self._counts("datasets", "The datasets.", COUNTS),
            self._counts("splits", "The split of each dataset.", SPLIT_COUNTS),
            *(table for metric in CURVES for table in self._curves(metric)),
            *(self._means(measure) for measure in TITLES),
            self._cost(),
        ]
        return "\n".join(tables)

    def _counts(self, label: str, caption: str, names: Sequence[str]) -> str:
        rows = []
        for city in self._cities:
            counts = (f"{city.statistics[name]:,}" if city.statistics else "--" for name in names)
            rows.append([_heading(city), *counts])
        header = ["dataset", *(name.replace("_", " ") for name in names)]
        return self._float(label, caption, _tabular(header, rows, 1))

    def _curves(self, metric: str) -> Iterator[str]:
        """Yield the paper's Table III for one metric, in as many parts as it needs pages."""
        blocks = [
            (city, curves_table(city, metric, published_for(city, self._protocol)))
            for city in self._cities
        ]
        header = list(dict.fromkeys(name for _, table in blocks for name in table.header[1:]))
        per_page = max(_ROWS_A_PAGE // (1 + max(len(table.rows) for _, table in blocks)), 1)
        for part, start in enumerate(range(0, len(blocks), per_page), 1):
            rows = []
            for city, table in blocks[start : start + per_page]:
                blanks = ["" if table.rows else "--"] * len(header)
                rows.append([rf"\textbf{{{_heading(city)}}}", *blanks])
                for name, *cells in table.rows:
                    by_column = dict(zip(table.header[1:], cells, strict=True))
                    rows.append([latex_text(name), *(_short(by_column.get(h, "")) for h in header)])
            # A heading such as "% over uniform" takes two lines, so that the table fits the page.
            stacked = [latex_text(name).replace(" over ", r" over\\") for name in header]
            shown = ["", *(rf"\shortstack[r]{{{name}}}" for name in stacked)]
            yield self._float(
                metric if part == 1 else f"{metric}-{part}",
                f"Test {CURVES[metric]} at each $k$" + ("." if part == 1 else ", continued."),
                _tabular(shown, rows, 1),
                "The last columns are a method's sum over k against its rival's, in per cent."
                if len(header) > len(KS)
                else "",
                layout=r"\scriptsize\setlength{\tabcolsep}{2pt}",
            )

    def _means(self, measure: str) -> str:
        analyses = [self._analyses.get(city.name) for city in self._cities]
        rows = []
        for method, letter in self._letters.items():
            cells = [self._mean_cells(analysis, method, measure) for analysis in analyses]
            rows.append([letter, latex_text(str(method)), *(mean for mean, _ in cells)])
            rows.append(["", "", *(interval for _, interval in cells)])
        header = ["", "method", *map(_heading, self._cities)]
        # Marks follow the digits, which line up only on the left.
        tabular = _tabular(header, rows, len(header))
        caption = f"Mean test {TITLES[measure]}, with 95\\% intervals."
        return self._float(measure.replace("_", "-"), caption, tabular, self._means_note(measure))

    def _mean_cells(self, analysis: Analysis | None, method: Method, measure: str) -> list[str]:
        if not (analysis and method in analysis.intervals):
            return ["--", ""]
        found = analysis.intervals[method][measure]
        best = max(round(each[measure].mean, 3) for each in analysis.intervals.values())
        mean = f"{found.mean:.3f}"
        if round(found.mean, 3) == best and analysis.beats_chance(method):
            mean = rf"\textbf{{{mean}}}"
        if beaten := sorted(
            self._letters[loser]
            for pair, tested in analysis.differences.items()
            for verdict, (winner, loser) in (("better", pair), ("worse", pair[::-1]))
            if winner == method and measure in tested and tested[measure].verdict == verdict
        ):
            mean += rf"\textsuperscript{{{','.join(beaten)}}}"
        low, high = (_short(number(end)) for end in (found.low, found.high))
        return [mean, rf"{{\scriptsize[{low},\,{high}]}}"]

    def _means_note(self, measure: str) -> str:
        analyses = list(self._analyses.values())
        seeds = sorted({len(runs) for city in self._cities for runs in city.results.values()})
        notes = [f"Seeds: {' or '.join(map(str, seeds))}. Bold: the best, if it beats chance."]
        if measure in JUDGED:
            scope = f"pairs with {self._baseline}" if self._baseline else "paired tests"
            tested = (d for a in analyses for each in a.differences.values() for d in each.values())
            notes.append(
                f"Superscripts: the rows that it beats in {scope}, at 5% after Holm's correction."
                + doubts_note(tested)
            )
        notes += [protocol_note(self._protocol, self._cities), chance_warning(analyses) or ""]
        return " ".join(notes)

    def _cost(self) -> str:
        cities, rows = self._cities, []
        for method in self._letters:
            costs = [cost_cells(c, method) if method in c.results else ["--"] * 2 for c in cities]
            rows.append([latex_text(str(method)), "s", *(seconds for seconds, _ in costs)])
            rows.append(["", "MB", *(megabytes for _, megabytes in costs)])
        header = ["method", "", *map(_heading, self._cities)]
        caption = "Training time and peak memory of a run."
        return self._float("cost", caption, _tabular(header, rows, 2))

    def _float(
        self, label: str, caption: str, tabular: str, note: str = "", layout: str = _LAYOUT
    ) -> str:
        note = latex_text(f"{note} {gaps_note(self._cities)}".strip())
        note += r" $^\dagger$Synthetic data." * any(city.synthetic for city in self._cities)
        lines = [
            r"\begin{table}",
            rf"\caption{{{caption}}}\label{{tab:{label}}}",
            rf"\medskip\centering{layout}",
            tabular,
            *([rf"\par\smallskip{{\footnotesize {note.strip()}\par}}"] if note else []),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _tabular(header: list[str], rows: list[list[str]], text_columns: int) -> str:
    return Table(header, rows, text_columns).render("latex_raw", str)


def _heading(city: DatasetResults) -> str:
    return latex_text(city.name) + r"$^\dagger$" * city.synthetic


def _short(figure: str) -> str:
    """With three digits, six datasets fit the width of a page."""
    return "1.00" if figure == "1.000" else figure.removeprefix("0").replace("-", "$-$")
