"""A benchmark's outcome: its tables, its answer, and the folder of its report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis import __version__
from puelvis.compat.runs_0_1 import UNSIGNED
from puelvis.core.console import UI_HINT, Failure
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol
from puelvis.data.cities import WHERE_TO_GET
from puelvis.evaluation.paired import MEASURES
from puelvis.io.files import as_path, check_ours, check_writable, is_ours, write_bytes
from puelvis.io.output import Table, html_prose, load_templates, one_line, to_csv
from puelvis.report import summaries
from puelvis.report.analysis import ENOUGH_SEEDS, Analysis, Differences, answers, chance_warning
from puelvis.report.paper import CURVES, LatexTables, curves_table, published_for
from puelvis.report.results import PLOTTED, SIGNATURE, DatasetResults, Method, study_toml

RESULT_COLUMNS = [
    *("city", "synthetic", "model", "sampler", "protocol", "batching", "split_seed", "seed"),
    *("metric", "k", "value", "run_id", "method", "loss", "varied", "error"),
]
_SIGNED = f"{SIGNATURE} {__version__}"
_OF_SAMPLER = ("rejected", "weight")


class Benchmark:
    """What `puelvis.benchmark` found. Print it, or leave it as a notebook cell's last line."""

    def __init__(
        self,
        cities: Sequence[DatasetResults],
        protocol: Protocol,
        baseline: Method | None = None,
        left_out: Sequence[str] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> None:
        self._cities, self._protocol, self._baseline = cities, protocol, baseline
        self._left_out, self._keywords = left_out, keywords or {}
        self._analyses = [Analysis(city, protocol, baseline) for city in cities if city.results]
        self._answers = answers(self._analyses, len(cities), baseline)
        self._incomplete = summaries.gaps_note(cities)
        self.report: Path | None = None
        """The page, once it is saved."""

    @property
    def answer(self) -> list[str]:
        """In how many cities PU won, and each method beat the baseline."""
        return [str(answer).strip() for answer in self._answers]

    @property
    def warnings(self) -> list[str]:
        """A sentence that names the cities in which nothing beat chance, if there are any."""
        return [warning] if (warning := chance_warning(self._analyses)) else []

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per city and method: test means, their 95% intervals, `rejected` and the cost."""
        return pd.DataFrame(
            _identity(analysis.city, method)
            | {"users": analysis.users, "seeds": len(analysis.city.results[method])}
            | {
                name + suffix: getattr(found[name], part)
                for name in MEASURES
                for suffix, part in (("", "mean"), ("_low", "low"), ("_high", "high"))
            }
            | {name: analysis.city.mean(method, name) for name in ("rejected", *summaries.COSTS)}
            for analysis in self._analyses
            for method, found in analysis.intervals.items()
        )

    @cached_property
    def differences(self) -> pd.DataFrame:
        """A row per city, pair of methods and metric: the paired difference, and its verdict."""
        return pd.DataFrame(
            _identity(analysis.city, first)
            | {"against": str(second), "metric": name}
            | difference.as_dict()
            for analysis in self._analyses
            for (first, second), found in analysis.differences.items()
            for name, difference in found.items()
        )

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row per run, metric and k, as in results.csv."""
        return _results(self._cities, self._protocol)

    @property
    def gaps(self) -> dict[str, list[str]]:
        """For each city that lacks runs, the reasons."""
        return {city.name: [*map(str, city.failures)] for city in self._cities if city.failures}

    @property
    def failure(self) -> Failure | None:
        where = f"gaps in {', '.join(self.gaps)}, for the reasons above"
        if not self._analyses:
            return Failure(f"No run finished: there are {where}. Any report is left as it was.", 2)
        return Failure(f"The report has {where}.", 2) if self.gaps else None

    def latex(self) -> str:
        """Return the tables of paper.tex."""
        return str(LatexTables(self._cities, self._analyses, self._protocol, self._baseline))

    def study(self) -> str:
        """Return study.toml, from which `benchmark(config=...)` gives these figures again."""
        return study_toml(self._keywords, self._cities, [_SIGNED, self._incomplete])

    def as_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        runs = [
            _identity(city, method)
            | {"loss": run.loss, "varied": dict(method.varied), "seed": run.seed}
            | {"run_id": run.run_id, "metrics": run.metrics}
            for city in self._cities
            for method, runs in city.results.items()
            for run in runs
        ]
        return {
            "report": self.report and str(self.report),
            "results": self.report and str(self.report.with_name("results.csv")),
            "answer": self.answer,
            "warnings": self.warnings,
            "runs": runs,
            "differences": self.differences.to_dict("records"),
            "gaps": self.gaps,
        }

    def save(self, out: str | Path) -> Path:
        """Write the report into a folder, and return its page."""
        from puelvis.report.figures import charts, charts_against

        if not self._analyses:
            raise InputError("No run has finished, so there is nothing to report.")
        along_k = dict(charts(self._analyses, self._incomplete))
        plots = {
            name: dict(charts_against(name, self._analyses, self._incomplete))
            for name in self._keywords.get("vary", ())
        }
        drawn = along_k | {name: chart for each in plots.values() for name, chart in each.items()}
        main, *tables = self._tables()
        notes = filter(None, [main.note, *self.warnings, self._incomplete])
        tables.insert(0, replace(main, note=" ".join(notes)))
        texts = {
            "index.html": self._page(charts=along_k, plots=plots),
            "results.csv": to_csv(self.results),
            "study.toml": self.study(),
            "table.md": "\n".join([*(t.markdown() for t in tables), f"<!-- {_SIGNED} -->\n"]),
            "table.tex": "\n".join([f"% {_SIGNED}", *(table.latex() for table in tables)]),
            "paper.tex": f"% {_SIGNED}\n{self.latex()}",
        }
        files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        write_folder(as_path(out), files | {f"figures/{n}.pdf": c.pdf for n, c in drawn.items()})
        self.report = as_path(out) / "index.html"
        return self.report

    def __str__(self) -> str:
        return repr(self) + (f"\n\nReport: {self.report}\n{UI_HINT}" if self.report else "")

    def __repr__(self) -> str:
        lines = "\n".join(map(one_line, self._lines()))
        return "\n\n".join([*(table.plain() for table in self._tables()), lines]).rstrip()

    def _repr_html_(self) -> str:
        lines = "".join(f"<p><b>{html_prose(line)}</b></p>" for line in self._lines())
        return lines + "".join(table.html() for table in self._tables())

    def _lines(self) -> list[str]:
        gaps = [f"Gap in {c.label}: {run.brief}" for c in self._cities for run in c.failures]
        return [*self.warnings, *self.answer, *gaps]

    def _tables(self) -> list[Table]:
        main = summaries.main_table(self._cities, self._analyses, self._protocol)
        differences = self._pairs_table(lambda analysis: analysis.differences)
        return [main, differences] if differences.rows else [main]

    def _pairs_table(self, pairs_of: Callable[[Analysis], Differences]) -> Table:
        found = [(analysis.city, pairs_of(analysis)) for analysis in self._analyses]
        return summaries.differences(found, self._protocol)

    def _page(self, **figures: Any) -> str:
        cities = self._cities
        settings = [entry for city in cities for entry in city.settings.items()]
        spaces = {own.get("sampler.space") for method, own in settings if method.sampler == "pu"}
        template = load_templates("puelvis.report").get_template("report.html")
        return template.render(
            signed=_SIGNED,
            cities=cities,
            left_out=self._left_out,
            answers=self._answers,
            warnings=self.warnings,
            prose=html_prose,
            samplers=set(self.summary["sampler"]),
            pu_departs=bool(spaces - {"plain"}),
            seeds=self.summary["seeds"].max(),
            enough_seeds=ENOUGH_SEEDS,
            where_to_get=WHERE_TO_GET if any(city.synthetic for city in cities) else None,
            on_paper=self._pairs_table(lambda analysis: analysis.on_paper),
            others=self._pairs_table(partial(Analysis.other_pairs, with_random=False)),
            against_chance=self._pairs_table(partial(Analysis.other_pairs, with_random=True)),
            main=summaries.main_table(cities, self._analyses, self._protocol),
            statistics=summaries.statistics(cities),
            sections=[self._section(analysis) for analysis in self._analyses],
            **figures,
        )

    def _section(self, analysis: Analysis) -> dict[str, object]:
        city = analysis.city
        in_the_paper = published_for(city, self._protocol)
        return {
            "city": city,
            "is_in_the_paper": in_the_paper is not None,
            "table3": [curves_table(city, name, in_the_paper) for name in CURVES],
            "by_history": summaries.by_history(analysis),
            "controls": summaries.controls(analysis),
            "dropped": city.statistics["test_photos"] - len(city.cases),
        }


def _identity(city: DatasetResults, method: Method) -> dict[str, Any]:
    return {
        "city": city.name,
        "synthetic": city.synthetic,
        "method": str(method),
        "model": method.model,
        "sampler": method.sampler,
    }


def _results(cities: Sequence[DatasetResults], protocol: Protocol) -> pd.DataFrame:
    """One row per run, metric and k, and one with an `error` for each run or city that failed."""

    def about(city: DatasetResults, method: Method) -> dict[str, Any]:
        split: dict[str, Any] = {"protocol": city.given_split or protocol.name}
        split["split_seed"] = None if city.given_split else protocol.split_seed
        return _identity(city, method) | split | {"varied": ",".join(method.variation) or None}

    rows = []
    for city in cities:
        for method, runs in city.results.items():
            for run in runs:
                row = about(city, method)
                row |= {name: getattr(run, name) for name in ("seed", "run_id", "batching", "loss")}
                of_sampler = {n: v for n, v in run.diagnostics.items() if n.startswith(_OF_SAMPLER)}
                for name, value in (run.metrics | of_sampler).items():
                    metric, _, k = name.partition("_at_")
                    rows.append(row | {"metric": metric, "k": int(k or 0) or None, "value": value})
        for reason, failed, seed in city.failures:
            row = about(city, failed) if failed else {"city": city.name}
            rows.append(row | {"seed": seed, "error": reason})
    whole_numbers = dict.fromkeys(["split_seed", "seed", "k"], "Int64")
    return pd.DataFrame(rows, columns=RESULT_COLUMNS).astype(whole_numbers)


FIGURES = ("recall", "ndcg", "recall-gain", "ndcg-gain")
_FIGURE = rf"/Creator \({SIGNATURE}"
# By what each file is known as ours.
_MARKS = {
    "index.html": "<title>pu-elvis benchmark",
    "results.csv": r"\Acity,synthetic,model,sampler,protocol,batching,split_seed,seed,metric,k,",
    **{name: f"{SIGNATURE}|{start}" for name, start in UNSIGNED.items()},
    "paper.tex": SIGNATURE,
    "study.toml": SIGNATURE,
    **{f"figures/{name}.pdf": _FIGURE for name in FIGURES},
}


def check_folder(out: Path, varied: Iterable[str] = ()) -> None:
    """Refuse a folder in which a report that varies these settings would overwrite a file."""
    plots = [f"figures/{measure}-by-{name}.pdf" for name in varied for measure in PLOTTED]
    _check(out, [*_MARKS, *plots])


def write_folder(out: Path, files: Mapping[str, bytes]) -> None:
    """Replace the report. A figure that only the old one had goes with it."""
    _check(out, [*_MARKS, *files])
    plots = (f"figures/{p.name}" for name in PLOTTED for p in out.glob(f"figures/{name}-by-*.pdf"))
    stale = {*_MARKS, *(name for name in plots if is_ours(out / name, _FIGURE))} - files.keys()
    for name, content in files.items():
        write_bytes(out / name, content)
    for name in stale:
        (out / name).unlink(missing_ok=True)


def _check(out: Path, names: Iterable[str]) -> None:
    for name in names:
        check_writable(out / name)
        check_ours(out / name, _MARKS.get(name, _FIGURE), "report")
