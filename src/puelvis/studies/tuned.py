"""Finds the settings that a search chose, for the benchmark."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from puelvis.compat.runs_0_1 import ranked_cells
from puelvis.core.settings import Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.studies.space import Cell
from puelvis.tracking.store import Run, Store, check_run_format
from puelvis.training.resolve import applies

_LONGEST_TAG = 8000
_KEPT_CELLS = 50
_SKETCH = 128
_QUICK = 2
"""A search of at most this many cells, or epochs, is a smoke test."""


@dataclass(frozen=True)
class Tuned:
    values: dict[str, Any] = field(default_factory=dict)
    """Empty where no search suits."""
    source: str = ""
    passed_over: list[str] = field(default_factory=list)
    """A sentence for each search that one might have expected to be used."""


def findings_tags(dataset: Dataset, ranked: list[tuple[Cell, float | None]]) -> dict[str, Any]:
    """Return what `tuned_settings` reads from a search's run."""
    kept = [pair for pair in ranked if pair[1] is not None][:_KEPT_CELLS]
    while len(json.dumps(kept)) > _LONGEST_TAG:
        kept.pop()
    sketch = _triad_hashes(dataset)[:_SKETCH].tolist()
    return {"cells": json.dumps(kept), "trials": len(ranked), "data_sketch": json.dumps(sketch)}


def tuned_settings(store: Store, asked: Settings, dataset: Dataset, split: Split) -> Tuned:
    """Return the best cell of the search that suits the city best.

    That is the city's own, else Barcelona's, else any; among equals the most thorough, and a smoke
    test only where there is no other. Synthetic and real data never exchange settings.
    """
    usable, passed_over = [], []
    # One that was reopened for more trials keeps its earlier findings, however that ends.
    for run in store.find(None, kind="search", synthetic=str(dataset.synthetic).lower()):
        if run.data.tags["model"] != asked.model or "cells" not in run.data.tags:
            continue
        check_run_format(run)
        if why := _leak(run, dataset, split):
            passed_over.append(
                f"Passed over {_describe(run)}: {why}, so it may have read test photos."
            )
        elif _cells(run):
            usable.append(run)
    if not usable:
        return Tuned(passed_over=passed_over)

    def distance(run: Run) -> tuple[bool, bool]:
        tags = run.data.tags
        return tags["data_fingerprint"] != dataset.fingerprint, tags["city"] != SEARCH_CITY

    full_searches = [run for run in usable if min(_effort(run)) > _QUICK]
    nearest = [run for run in full_searches if distance(run) == min(map(distance, full_searches))]
    best = min(nearest or usable, key=lambda run: (-np.prod(_effort(run)), distance(run)))
    for run in usable:
        if run is not best and distance(run) <= distance(best):
            size = "cells: {}, epochs: {}".format(*_effort(run))
            passed_over.append(f"Passed over {_describe(run)}: it is no more thorough ({size}).")

    values = _choose(best, asked)
    doubt = "" if best.data.tags["beats_chance"] == "true" else ", which was no better than chance"
    return Tuned(values, f"from {_describe(best)}{doubt}" if values else "", passed_over)


def _choose(run: Run, asked: Settings) -> dict[str, Any]:
    """Return the best cell that agrees with what the user gave, less that."""
    given, cells = asked.given(), _cells(run)
    agreeing = (c for c in cells if all(given.get(name, c[name]) == c[name] for name in c))
    cell = next(agreeing, cells[0])
    # The search may have had another sampler or loss, with other settings of its own.
    chosen = Settings.of({**cell, **given})
    return {name: v for name, v in cell.items() if name not in given and applies(name, chosen)}


def _leak(run: Run, dataset: Dataset, split: Split) -> str | None:
    tags = run.data.tags
    if tags["data_fingerprint"] == dataset.fingerprint:
        is_same = tags["split_fingerprint"] == split.fingerprint
        return None if is_same else "it was on another split of this data"
    if tags["city"] == dataset.name or _overlaps(
        json.loads(tags.get("data_sketch", "[]")), dataset
    ):
        return "it was on another version of this data"
    return None


def _overlaps(sketch: list[int], dataset: Dataset) -> bool:
    """Whether a tenth of the smaller dataset is in the other. The lowest hashes are a sample."""
    hashes = _triad_hashes(dataset)
    ours = set(hashes[hashes <= max(sketch, default=0)].tolist())
    return len(ours & set(sketch)) > min(len(ours), len(sketch)) / 10


def _triad_hashes(dataset: Dataset) -> np.ndarray:
    return np.sort(pd.util.hash_pandas_object(dataset.triads(), index=False).to_numpy())


def _cells(run: Run) -> list[Cell]:
    """Best first."""
    return [cell for cell, _ in ranked_cells(run.data.tags["cells"])]


def _effort(run: Run) -> tuple[int, int]:
    """Return the number of cells, and the epochs that the best one was allowed."""
    cells = _cells(run)
    settings: dict[str, Any] = {**run.data.params, **cells[0]}
    is_fixed = str(settings.get("epochs")) != "None"
    epochs = settings.get("epochs" if is_fixed else "max_epochs", 0)
    return int(run.data.tags.get("trials", len(cells))), int(epochs)


def _describe(run: Run) -> str:
    tags = run.data.tags
    city = tags["city"] + (" (synthetic)" if tags["synthetic"] == "true" else "")
    return f"the search on {city} with {tags['sampler']} negatives, run {run.info.run_id}"
