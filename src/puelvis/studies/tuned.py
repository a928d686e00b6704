"""Chooses which of the searches in MLflow give a benchmark its settings.

The methods of one model are treated alike. Either each takes a search of its own, all of the same
size; or all take one that favours none of them, as in the paper; or none takes any.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.compat.reports_0_1 import ranked_cells
from puelvis.core.settings import Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.studies.space import Cell
from puelvis.tracking.store import Run, Store, check_run_format
from puelvis.training.resolve import Overrides, applies, resolve

_LONGEST_TAG = 8000
_KEPT_CELLS = 50
_SKETCH = 128
_QUICK = 2
"""A search of at most this many cells, or epochs, is a smoke test."""


class Tuned(NamedTuple):
    overrides: list[Overrides | None]
    """For each method, the values and the search that they came from."""
    passed_over: list[str]
    """A sentence for each search that one might have expected to be used."""


def findings_tags(dataset: Dataset, ranked: list[tuple[Cell, float | None]]) -> dict[str, Any]:
    """Return what `tuned_settings` reads from a search's run."""
    kept = [pair for pair in ranked if pair[1] is not None][:_KEPT_CELLS]
    while len(json.dumps(kept)) > _LONGEST_TAG:
        kept.pop()
    sketch = _triad_hashes(dataset)[:_SKETCH].tolist()
    return {"cells": json.dumps(kept), "trials": len(ranked), "data_sketch": json.dumps(sketch)}


def tuned_settings(
    store: Store, methods: Sequence[Settings], dataset: Dataset, split: Split
) -> Tuned:
    """Return the settings that searches found for the methods of one model."""
    model, usable, reasons = methods[0].model, [], []
    # Any status: one that was reopened for more trials keeps its earlier findings. Synthetic and
    # real data never exchange settings.
    for run in store.find(None, kind="search", synthetic=str(dataset.synthetic).lower()):
        if run.data.tags["model"] != model or "cells" not in run.data.tags:
            continue
        check_run_format(run)
        if leak := _leak(run, dataset, split):
            reasons.append((run, f"{leak}, so it may have read test photos"))
        elif run.data.tags["beats_chance"] != "true":
            reasons.append((run, "its best cell was no better than chance"))
        elif _cells(run):
            usable.append(run)

    usable.sort(key=lambda run: _preference(run, dataset))
    chosen = _choose_fairly(usable, methods, dataset)
    farthest = _distance(chosen[0], dataset) if chosen else (True, True)
    for run in usable:
        if not any(run is used for used in chosen) and _distance(run, dataset) <= farthest:
            reasons.append((run, _why_not(run, chosen)))
    passed_over = [f"Passed over {_describe(run)}: {why}." for run, why in reasons]
    if not chosen:
        return Tuned([None] * len(methods), passed_over)
    return Tuned([_best_cell(*pair) for pair in zip(chosen, methods, strict=True)], passed_over)


def _choose_fairly(searches: list[Run], methods: Sequence[Settings], dataset: Dataset) -> list[Run]:
    """Return a search for each method, or none at all. The searches come best first."""
    plain_loss = resolve(Settings(model=methods[0].model), dataset).loss
    wanted = [(method.sampler, method.loss or plain_loss) for method in methods]
    searched = [
        (run.data.tags["sampler"], run.data.tags.get("loss", plain_loss)) for run in searches
    ]

    def favours_none(sampler: str, loss: str | None) -> bool:
        samplers, losses = map(set, zip(*wanted, strict=True))
        return (sampler == "uniform" or samplers == {sampler}) and (
            loss == plain_loss or losses == {loss}
        )

    own = [searches[searched.index(pair)] for pair in wanted if pair in searched]
    sizes = {(run.data.tags["data_fingerprint"], *_effort(run)) for run in own}
    shared = next(
        (run for run, pair in zip(searches, searched, strict=True) if favours_none(*pair)), None
    )
    choices = [own] if len(own) == len(methods) and len(sizes) == 1 else []
    choices += [[shared] * len(methods)] if shared else []
    return min(choices, key=lambda runs: _preference(runs[0], dataset), default=[])


def _preference(run: Run, dataset: Dataset) -> tuple[Any, ...]:
    """Sort smoke tests last, and the others by nearness and then by cells times epochs."""
    cells, epochs = _effort(run)
    if min(cells, epochs) <= _QUICK:
        return True, -cells * epochs, _distance(run, dataset)
    return False, _distance(run, dataset), -cells * epochs


def _distance(run: Run, dataset: Dataset) -> tuple[bool, bool]:
    """The city's own search is the nearest, and then Barcelona's."""
    tags = run.data.tags
    return tags["data_fingerprint"] != dataset.fingerprint, tags["city"] != SEARCH_CITY


def _why_not(run: Run, chosen: list[Run]) -> str:
    if any(used.data.tags["sampler"] == run.data.tags["sampler"] for used in chosen):
        return "it is no more thorough (cells: {}, epochs: {})".format(*_effort(run))
    return "not every method has a search of its own of this size, as `--tune N` would give them"


def _best_cell(run: Run, asked: Settings) -> Overrides:
    """Return the best cell that agrees with what the user gave, less that."""
    given, cells = asked.given(), _cells(run)
    agreeing = (c for c in cells if all(given.get(name, c[name]) == c[name] for name in c))
    cell = next(agreeing, cells[0])
    # The search may have had another sampler or loss, with other settings of its own.
    chosen = Settings.of({**cell, **given})
    values = {name: v for name, v in cell.items() if name not in given and applies(name, chosen)}
    return values, f"from {_describe(run)}"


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
