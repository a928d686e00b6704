"""Commands that train, search, compare and show runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from puelvis.cli.flags import AsJson, DatasetPath, emit, read_toml, with_settings
from puelvis.core.errors import InputError
from puelvis.core.network import listen
from puelvis.core.settings import Hardware, Protocol, Reading, Settings
from puelvis.data.cities import SEARCH_CITY

DataDir = Annotated[
    Path | None, Option(help="The folder that holds the cities.", show_default="data")
]
Storage = Annotated[
    str | None,
    Option(
        help="The database that workers share.",
        envvar="PUELVIS_STORAGE",
        show_default="mlruns/optuna.db",
    ),
]
Samples = Annotated[bool, Option("--samples", help="Use the small synthetic cities.")]
Workers = Annotated[int, Option(min=1, help="Processes that share the work on this machine.")]
RunIds = Annotated[str, Argument(help="A run's id, or one id per seed joined by commas.")]

_UI_HINT = "MLflow UI: puelvis ui"
_HEADLINE = ("cases", "auc", "recall_at_10", "ndcg_at_10", "wrong_user_auc")


@with_settings()
def train(
    dataset: DatasetPath,
    settings: Settings,
    protocol: Protocol,
    reading: Reading,
    hardware: Hardware,
    out: Annotated[Path | None, Option(help="Save the model in this folder.")] = None,
    all_data: Annotated[
        bool, Option("--all-data", help="Refit on every photo, and skip the test.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """One tracked run: fit a model, score it on test, and save it."""
    from puelvis.studies.train import train

    if done := train(dataset, settings, protocol, reading, hardware, all_data=all_data, out=out):
        job, outcome = done
        result = {"run_id": outcome.run_id, "run": job.name, "epochs": outcome.epochs}
        if as_json:
            about = {"synthetic": job.dataset.synthetic, "settings": job.params}
            emit(
                as_json,
                result | about | {"metrics": outcome.metrics, "diagnostics": outcome.diagnostics},
            )
        else:
            headline = (
                {name: outcome.metrics[name] for name in _HEADLINE} if outcome.metrics else {}
            )
            emit(as_json, result | headline | ({"saved": out} if out else {}))


@with_settings()
def tune(
    settings: Settings,
    protocol: Protocol,
    reading: Reading,
    data_dir: DataDir = None,
    samples: Samples = False,
    city: Annotated[
        str | None, Option(help="The city to search on.", show_default=SEARCH_CITY)
    ] = None,
    trials: Annotated[int, Option(min=1, help="Distinct cells to try.")] = 25,
    space: Annotated[
        Path | None, Option(help="A TOML file with a table of values per model.")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Stop hopeless trials early.")] = False,
    storage: Storage = None,
    workers: Workers = 1,
    as_json: AsJson = False,
) -> None:
    """Search a model's settings on validation (elvis, unless --model says otherwise)."""
    from puelvis.reports.table import Table
    from puelvis.studies.cities import find_cities
    from puelvis.studies.tune import Search, describe, tune

    settings = settings.but(model=settings.given().get("model", "elvis"))
    values = read_toml(space).get(settings.model) if space else None
    if space and not isinstance(values, dict):
        raise InputError(f"{space} has no table [{settings.model}] with lists of values.")
    (folder,) = find_cities(data_dir, [city or SEARCH_CITY], samples=samples).values()
    found = tune(
        Search(folder, settings, protocol, reading, trials, values, prune, storage), workers
    )

    best, value = found.cells[0]
    result = {
        "run_id": found.run_id,
        "city": found.city,
        "synthetic": found.synthetic,
        "model": found.model,
        "best": best,
        "value": value,
        "chance": found.chance,
        "beats_chance": found.beats_chance,
        "trials": [{**cell, "value": value} for cell, value in found.cells],
    }
    rows = [
        [describe(cell), "pruned" if value is None else f"{value:.4f}"]
        for cell, value in found.cells
    ]
    where = found.city + (" (synthetic)" if found.synthetic else "")
    table = Table(
        [f"{found.model} on {where}", "validation NDCG@10"],
        [*rows, ["chance", f"{found.chance:.4f}"]],
    )
    emit(
        as_json,
        result,
        f"{table.plain()}\n\nBest: {describe(best)}. The benchmark will use it.\n{_UI_HINT}",
    )
    if found.failed:
        raise InputError(
            f"{found.failed} cells failed, as told above. The next run tries them again."
        )


@with_settings()
def benchmark(
    settings: Settings,
    protocol: Protocol,
    reading: Reading,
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
    from puelvis.studies.cities import find_cities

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
        reading,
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
    emit(as_json, result, f"{table.plain()}\n\nReport: {result['report']}\n{_UI_HINT}")
    if gaps:
        raise InputError(f"The report has gaps in {', '.join(gaps)}, for the reasons above.")


def compare(first: RunIds, second: RunIds, as_json: AsJson = False) -> None:
    """The paired difference of two runs on the same split: the first minus the second."""
    from puelvis.reports.table import Table
    from puelvis.reports.tables import TITLES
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


def ui(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 5000,
) -> None:
    """Open the MLflow UI on this project's runs."""
    from puelvis.tracking.store import Store
    from puelvis.tracking.ui import become_server, is_remote, runs_page

    store = Store()
    if is_remote(store):
        print(f"The runs are on your MLflow server: {runs_page(store, host, port)}")
        raise Exit
    listen(host, port).close()
    print(f"Open {runs_page(store, host, port)}")
    become_server(store, host, port)


COMMANDS = [train, tune, benchmark, compare, ui]
