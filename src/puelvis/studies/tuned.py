"""Finds the settings that a search chose, for the benchmark."""

import json
from typing import Any

from puelvis.core.settings import Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.studies.tune import describe
from puelvis.tracking.artifacts import check_run_format
from puelvis.tracking.store import Store


def find_tuned(
    store: Store, asked: Settings, dataset: Dataset, split: Split
) -> tuple[dict[str, Any], str] | None:
    """Return the best cell of the search that suits the city best, and where it came from.

    That is the city's own search, else Barcelona's, else the latest. Synthetic and real data never
    exchange settings, and a search on another split of this city has read some of its test photos.
    """
    searches = [
        run
        for run in store.find(kind="search", synthetic=str(dataset.synthetic).lower())
        if (tags := run.data.tags)["model"] == asked.model
        and "cells" in tags
        and (
            tags["data_fingerprint"] != dataset.fingerprint
            or tags["split_fingerprint"] == split.fingerprint
        )
    ]
    if not searches:
        return None
    run = min(
        searches,
        key=lambda run: (
            run.data.tags["data_fingerprint"] != dataset.fingerprint,
            run.data.tags["city"] != SEARCH_CITY,
            -(run.info.end_time or 0),
        ),
    )
    check_run_format(run)
    tags, given = run.data.tags, asked.given()
    cells = [cell for cell, _ in json.loads(tags["cells"])]
    agreeing = (
        cell
        for cell in cells
        if all(given.get(name, value) == value for name, value in cell.items())
    )
    chosen = {name: value for name, value in next(agreeing, cells[0]).items() if name not in given}
    if not chosen:
        return None
    city = tags["city"] + (" (synthetic)" if dataset.synthetic else "")
    doubt = "" if tags["beats_chance"] == "true" else ", which was no better than chance"
    return (
        chosen,
        f"{describe(chosen)} from the search on {city} with {tags['sampler']} negatives, "
        f"run {run.info.run_id}{doubt}",
    )
