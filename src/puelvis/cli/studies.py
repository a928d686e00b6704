"""Commands that compare methods."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    UI_HINT,
    AsJson,
    DataDir,
    Samples,
    Storage,
    Workers,
    emit,
    with_settings,
)
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.io.options import TableOptions

RunIds = Annotated[str, Argument(help="A run's id, or one id per seed joined by commas.")]


@with_settings()
def benchmark(
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    data_dir: DataDir = None,
    samples: Samples = False,
    cities: Annotated[
        list[str] | None, Option(help="Cities, separated by spaces.", show_default="all")
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(help="Models, or model+sampler pairs.", show_default="random elvis"),
    ] = None,
    samplers: Annotated[
        list[str] | None, Option(help="Samplers.", show_default="uniform pu")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Training seeds, counted from --seed.")] = 1,
    out: Annotated[Path, Option(help="The report's folder.")] = Path("reports"),
    tuned: Annotated[bool, Option(help="Use the settings that `tune` found.")] = True,
    storage: Storage = None,
    workers: Workers = 1,
    as_json: AsJson = False,
) -> None:
    """Run every method on every city, on the same split and seeds, and write a report."""
    from puelvis.reports.report import write_report
    from puelvis.studies.benchmark import Benchmark, arms_of, benchmark
    from puelvis.studies.discovery import find_cities

    given = settings.given()
    arms = arms_of(
        models or ["random", given.get("model", "elvis")],
        samplers or ([given["sampler"]] if "sampler" in given else ["uniform", "pu"]),
    )
    plan = Benchmark(
        find_cities(data_dir, cities or (), samples=samples),
        arms,
        seeds,
        settings,
        protocol,
        table_options,
        tuned,
        storage,
    )
    out.mkdir(parents=True, exist_ok=True)
    results = benchmark(plan, workers)
    table = write_report(results, protocol, out)

    gaps = {city.name: city.gaps for city in results if city.gaps}
    runs = [
        {
            "city": city.name,
            "synthetic": city.synthetic,
            **arm._asdict(),
            "seed": run.seed,
            "run_id": run.run_id,
            "metrics": run.metrics,
        }
        for city in results
        for arm, arm_runs in city.results.items()
        for run in arm_runs
    ]
    result = {
        "report": str(out / "index.html"),
        "results": str(out / "results.csv"),
        "runs": runs,
        "gaps": gaps,
    }
    emit(as_json, result, f"{table.plain()}\n\nReport: {result['report']}\n{UI_HINT}")
    if gaps:
        raise InputError(f"The report has gaps in {', '.join(gaps)}, for the reasons above.")


def compare(first: RunIds, second: RunIds, as_json: AsJson = False) -> None:
    """The paired difference of two runs on the same split: the first minus the second."""
    from puelvis.reports.summaries import TITLES
    from puelvis.reports.table import Table
    from puelvis.studies.compare import compare_runs

    found = compare_runs(first.split(","), second.split(","))
    layouts = {"first": "{first:.3f}", "second": "{second:.3f}", "difference": "{difference:+.3f}"}
    layouts |= {"95% interval": "[{low:+.3f}, {high:+.3f}]", "the first is": "{verdict}"}
    rows = [
        [TITLES[name], *(layout.format(**row) for layout in layouts.values())]
        for name, row in found["metrics"].items()
    ]
    heading = "first:  {first}\nsecond: {second}\n{cases:,} cases; seeds: {seeds}\n\n".format(
        **found
    )
    emit(as_json, found, heading + Table(["", *layouts], rows).plain())


COMMANDS = [benchmark, compare]
