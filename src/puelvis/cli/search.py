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
    keywords,
    with_settings,
)
from puelvis.core.errors import InputError
from puelvis.core.settings import Device, Protocol, Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.io.options import TableOptions
from puelvis.studies.options import Searching


@with_settings(defaults={"model": "elvis"})
def tune(
    searching: Searching,
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    device: Device,
    data_dir: DataDir = None,
    samples: Samples = False,
    city: Annotated[
        str | None, Option(help="The city to search on.", show_default=SEARCH_CITY)
    ] = None,
    space: Annotated[
        Path | None, Option(help="A TOML file with each model's lists or ranges of values.")
    ] = None,
    storage: Storage = None,
    workers: Workers = 1,
    as_json: AsJson = False,
) -> None:
    """Search a model's settings on validation."""
    from puelvis.api.search import tune
    from puelvis.io.text_table import Table
    from puelvis.studies.discovery import find_cities
    from puelvis.studies.space import describe

    (folder,) = find_cities(data_dir, [city or SEARCH_CITY], samples=samples).values()
    given = keywords(searching, settings, protocol, table_options, device)
    found = tune(folder, space=space, workers=workers, storage=storage, **given)

    best = found.cells[0][0]
    result = {
        "run_id": found.run_id,
        "city": found.city,
        "synthetic": found.synthetic,
        "model": found.model,
        "best": best,
        "value": found.value,
        "chance": found.chance,
        "beats_chance": found.beats_chance,
        "trials": [{**cell, "value": value} for cell, value in found.cells],
    }
    rows = [
        [describe(cell), "pruned" if value is None else f"{value:.4f}"]
        for cell, value in found.cells
    ]
    table = Table([found.name, "validation NDCG@10"], [*rows, ["chance", f"{found.chance:.4f}"]])
    advice = "The benchmark will use it, unless it finds a more thorough search."
    emit(as_json, result, f"{table.plain()}\n\nBest: {describe(best)}. {advice}\n{UI_HINT}")
    if found.failures:
        raise InputError(
            f"{len(found.failures)} cells failed, as told above. The next run tries them again."
        )


COMMANDS = [tune]
