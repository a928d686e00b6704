"""The command that searches settings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from puelvis.cli.flags import (
    UI_HINT,
    AsJson,
    DataDir,
    Samples,
    Storage,
    Workers,
    emit,
    read_toml,
    with_settings,
)
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.io.options import TableOptions


@with_settings()
def tune(
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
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
    from puelvis.studies.discovery import find_cities
    from puelvis.studies.tune import Search, describe, tune

    settings = settings.but(model=settings.given().get("model", "elvis"))
    values = read_toml(space).get(settings.model) if space else None
    if space and not isinstance(values, dict):
        raise InputError(f"{space} has no table [{settings.model}] with lists of values.")
    (folder,) = find_cities(data_dir, [city or SEARCH_CITY], samples=samples).values()
    found = tune(
        Search(folder, settings, protocol, table_options, trials, values, prune, storage), workers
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
        f"{table.plain()}\n\nBest: {describe(best)}. The benchmark will use it.\n{UI_HINT}",
    )
    if found.failed:
        raise InputError(
            f"{found.failed} cells failed, as told above. The next run tries them again."
        )


COMMANDS = [tune]
