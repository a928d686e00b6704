"""Commands that compare methods."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    UI_HINT,
    AsJson,
    DataDir,
    DatasetPath,
    Samples,
    Storage,
    Workers,
    emit,
    keywords,
    with_settings,
)
from puelvis.core.errors import InputError
from puelvis.core.settings import Device, Protocol, Settings
from puelvis.io.options import TableOptions

RunIds = Annotated[str, Argument(help="A run's id, or one id per seed joined by commas.")]
Vary = Annotated[
    list[str] | None, Option(help="SETTING=a,b,c makes a method of each value. Repeat for more.")
]


@with_settings(defaults={"model": "elvis", "sampler": "uniform pu"})
def benchmark(
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    device: Device,
    data_dir: DataDir = None,
    samples: Samples = False,
    cities: Annotated[
        list[str] | None,
        Option(help="Cities or dataset folders, separated by spaces.", show_default="all"),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(
            help="Each a model, model+sampler or model+sampler+loss. NAME=elvis+pu names one.",
            show_default="random elvis",
        ),
    ] = None,
    samplers: Annotated[
        list[str] | None,
        Option(help="Samplers.", show_default="uniform pu; on a published city, published too"),
    ] = None,
    vary: Vary = None,
    baseline: Annotated[
        str | None, Option(help="The method that all are compared with, such as elvis+pu.")
    ] = None,
    seeds: Annotated[
        int, Option(min=1, help="Training seeds, counted from --seed. Use 5 for a verdict.")
    ] = 1,
    out: Annotated[Path, Option(help="The report's folder.")] = Path("reports"),
    tuned: Annotated[bool, Option(help="Use the settings that `tune` found.")] = True,
    storage: Storage = None,
    workers: Workers = 1,
    as_json: AsJson = False,
) -> None:
    """Run every method on every city, on the same split and seeds, and write a report."""
    from puelvis.api import comparison

    found = comparison.benchmark(
        cities or (),
        models=models,
        samplers=samplers,
        vary=_varied(vary or []),
        baseline=baseline,
        seeds=seeds,
        out=out,
        data_dir=data_dir,
        samples=samples,
        tuned=tuned,
        storage=storage,
        workers=workers,
        **keywords(settings, protocol, table_options, device),
    )
    where = f"\n\nReport: {found.report}\n{UI_HINT}" if found.report else ""
    emit(as_json, found.as_dict(), f"{found}{where}")
    if not found.report:
        raise InputError(
            f"No run finished: there are gaps in {', '.join(found.gaps)}, for the reasons above. "
            f"{out} is left as it was."
        )
    if found.gaps:
        raise InputError(f"The report has gaps in {', '.join(found.gaps)}, for the reasons above.")


def compare(first: RunIds, second: RunIds, as_json: AsJson = False) -> None:
    """The paired difference of two runs on the same split: the first minus the second."""
    from puelvis.api import comparison

    found = comparison.compare(first, second)
    emit(as_json, found.as_dict(), str(found))


@with_settings(only=("seed", "percentile"))
def check_samplers(
    dataset: DatasetPath,
    ratings: Annotated[Path, Argument(help="A table of user, photo and rating. Higher is better.")],
    settings: Settings,
    table_options: TableOptions,
    samplers: Annotated[
        list[str] | None, Option(help="Samplers, or module:Class.", show_default="pu")
    ] = None,
    uploads: Annotated[
        list[int] | None, Option(help="Lengths of history.", show_default="1 2 5 10 20")
    ] = None,
    favourites: Annotated[
        float, Option(help="The share of a person's ratings that are favourites.")
    ] = 0.3,
    vary: Vary = None,
    as_json: AsJson = False,
) -> None:
    """Measure whether samplers keep the photos that people rated highly out of their negatives."""
    from puelvis.api import comparison
    from puelvis.report.summaries import premise

    found = comparison.check_samplers(
        dataset,
        ratings,
        samplers=samplers,
        uploads=uploads or comparison.UPLOADS,
        favourites=favourites,
        vary=_varied(vary or []),
        **keywords(settings, table_options),
    )
    emit(as_json, found.to_dict("records"), premise(found).plain())


def _varied(flags: list[str]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for flag in flags:
        name, _, listed = flag.partition("=")
        values = [value.strip() for value in listed.split(",")]
        if not all(values):
            raise InputError(f"--vary {flag}: write SETTING=a,b,c, such as lr=0.001,0.01.")
        varied.setdefault(name.strip().replace("-", "_"), []).extend(values)
    return varied


COMMANDS = [benchmark, compare, check_samplers]
