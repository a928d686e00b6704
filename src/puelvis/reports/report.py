"""Writes a benchmark's report: one self-contained page, and its tables as files."""

from collections.abc import Sequence
from pathlib import Path

from puelvis import __version__
from puelvis.core.errors import redact
from puelvis.core.settings import Protocol
from puelvis.data.cities import WHERE_TO_GET
from puelvis.evaluation.paired import JUDGED
from puelvis.io.export import write_table
from puelvis.io.files import write_text
from puelvis.reports import figures, summaries
from puelvis.reports.analysis import Analysis, analyse
from puelvis.reports.pages import render
from puelvis.reports.paper import published_for
from puelvis.reports.results import City
from puelvis.reports.table import Table

_CURVES = ("recall", "ndcg")


def write_report(cities: Sequence[City], protocol: Protocol, out: Path) -> Table:
    """Return the main table."""
    scored = [city for city in cities if city.results]
    analyses = {city.name: analyse(city, protocol) for city in scored}
    main, differences = (
        summaries.main_table(cities, analyses),
        summaries.differences(list(analyses.values())),
    )
    has_pairs = any(city.sampler_pairs() for city in scored)
    page = render(
        "report.html",
        version=__version__,
        protocol=protocol,
        where_to_get=WHERE_TO_GET if any(city.synthetic for city in cities) else None,
        gaps=[(city.label, redact(gap)) for city in cities for gap in city.gaps],
        one_seed=any(len(runs) == 1 for city in scored for runs in city.results.values()),
        main=main,
        differences=differences,
        statistics=summaries.statistics(cities),
        curves={name: figures.data_uri(figures.curves(scored, name)) for name in _CURVES if scored},
        deltas={
            name: figures.data_uri(figures.deltas(scored, name)) for name in _CURVES if has_pairs
        },
        sections=[_section(analysis, protocol) for analysis in analyses.values()],
    )
    write_table(summaries.results_frame(cities, protocol), out / "results.csv")
    write_text(out / "table.md", main.markdown() + "\n" + differences.markdown())
    write_text(out / "table.tex", main.latex() + "\n" + differences.latex())
    write_text(out / "index.html", page)
    return main


def _section(analysis: Analysis, protocol: Protocol) -> dict[str, object]:
    city = analysis.city
    published = published_for(city, protocol)
    return {
        "city": city,
        "has_published": published is not None,
        "table3": [summaries.table3(city, metric, published) for metric in _CURVES],
        "by_history": [summaries.by_history(analysis, measure) for measure in JUDGED],
        "controls": summaries.controls(analysis),
        "dropped": city.statistics["test_photos"] - len(next(iter(city.results.values()))[0].cases),
        "departures": {
            str(arm): runs[0].tags["departures_from_paper"] for arm, runs in city.results.items()
        },
    }
