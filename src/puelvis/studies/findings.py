"""What a search found: its ranked cells, whether the best beats chance, and its record."""

import json
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from optuna.trial import TrialState

from puelvis.core.console import UI_HINT, Failure
from puelvis.core.errors import InputError, log
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.evaluation.paired import TITLES
from puelvis.evaluation.ranking import BY_CHANCE
from puelvis.io.output import Table
from puelvis.studies.queue import WorkQueue
from puelvis.studies.space import Cell, Space, cell_of, describe
from puelvis.training.job import Job
from puelvis.training.run import data_for

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun

_LONGEST_TAG = 8000
_KEPT_CELLS = 50
_SKETCH = 128


@dataclass(frozen=True, repr=False, eq=False)
class SearchResult:
    """The trials of a search, and the settings that won on validation."""

    city: str
    synthetic: bool
    model: str
    given: dict[str, Any]
    """The settings and the protocol that were fixed."""
    cells: list[tuple[Cell, float | None]]
    """Best first. A pruned cell has no value."""
    failures: list[tuple[Cell, str]]
    """Each cell that failed, with its message or traceback."""
    metric: str
    """What was maximised: "ndcg_at_10" or "auc"."""
    chance: float
    """Its value for a random order."""
    beats_chance: bool
    """Whether the best cell is above chance, allowing for the number of cells."""
    run_id: str | None = None
    """The MLflow run that the trials are children of, unless it was not tracked."""

    @property
    def best(self) -> dict[str, Any]:
        """The best cell with all that was fixed: `puelvis.train(dataset, **result.best)`."""
        return self.given | dict(self.cells[0][0])

    @property
    def value(self) -> float:
        """The best cell's value on validation."""
        return self.cells[0][1] or 0.0

    @property
    def trials(self) -> pd.DataFrame:
        """One row per cell, best first: its settings, `validation_METRIC` and `state`."""
        rows = [
            {**cell, self.objective: value, "state": "pruned" if value is None else "complete"}
            for cell, value in self.cells
        ]
        return pd.DataFrame([*rows, *({**cell, "state": "failed"} for cell, _ in self.failures)])

    @property
    def objective(self) -> str:
        return f"validation_{self.metric}"

    @property
    def label(self) -> str:
        return f"validation {TITLES[self.metric]}"

    @property
    def name(self) -> str:
        return f"{self.model} on {self.city}" + (" (synthetic)" if self.synthetic else "")

    @property
    def heading(self) -> str:
        rival = "against" if self.beats_chance else "within the noise of"
        return (
            f"Best of {self.name}: {describe(self.cells[0][0])}. Validation {TITLES[self.metric]} "
            f"{self.value:.4f}, {rival} {self.chance:.4f} by chance."
        )

    @property
    def failure(self) -> Failure | None:
        message = "cells failed, as told above. The next run tries them again."
        return Failure(f"{len(self.failures)} {message}", 2) if self.failures else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "city": self.city,
            "synthetic": self.synthetic,
            "model": self.model,
            "best": self.cells[0][0],
            "metric": self.metric,
            "value": self.value,
            "chance": self.chance,
            "beats_chance": self.beats_chance,
            "trials": [{**cell, "value": value} for cell, value in self.cells],
        }

    def __str__(self) -> str:
        rows = [
            [describe(cell), "pruned" if value is None else f"{value:.4f}"]
            for cell, value in self.cells
        ]
        table = Table([self.name, self.label], [*rows, ["chance", f"{self.chance:.4f}"]])
        text = f"{table.plain()}\n\nBest: {describe(self.cells[0][0])}."
        return f"{text}\n{UI_HINT}" if self.run_id else text

    def __repr__(self) -> str:
        return f"{self.heading}\n{self.trials.to_string(max_rows=30)}"

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(self.heading)}</b></p>{self.trials.to_html(max_rows=30)}"


def collect_result(queue: WorkQueue, base: Job, asked: Settings, metric: str) -> SearchResult:
    space, dataset = queue.space, base.dataset
    ranked = sorted(
        ((space.in_order(cell), value) for cell, value in queue.values()),
        key=lambda pair: (pair[1] is None, -(pair[1] or 0), space.place(pair[0])),
    )
    failed = (cell_of(last) for last in queue.latest() if last.state == TrialState.FAIL)
    failures = [(space.in_order(cell), why) for cell in failed if (why := queue.error(cell))]
    if not ranked or (best := ranked[0][1]) is None:
        reason = failures[0][1].splitlines()[-1] if failures else ""
        raise InputError(f"No trial finished. {reason}")

    cases = data_for(base, "select").validation_cases
    assert cases is not None
    chance, error = BY_CHANCE[metric](cases.sizes, dataset.review[cases.targets])
    # The best of many cells beats chance by luck alone, so the bar rises with their number.
    beats_chance = bool(best > chance + error * NormalDist().inv_cdf(1 - 0.05 / len(ranked)))
    if not beats_chance:
        advice = "more epochs" if metric == "auc" else "more epochs, or --metric auc"
        log.warning(
            f"The best cell ({best:.4f}) is no better than chance ({chance:.4f}, standard error "
            f"{error:.4f}), so no benchmark will use it. Try {advice}."
        )
    return SearchResult(
        city=dataset.name,
        synthetic=dataset.synthetic,
        model=asked.model,
        given=asked.given() | base.protocol.given(),
        cells=ranked,
        failures=failures,
        metric=metric,
        chance=chance,
        beats_chance=beats_chance,
        run_id=queue.run_id,
    )


def record_result(
    run: "TrackedRun", title: str, result: SearchResult, space: Space, dataset: Dataset
) -> None:
    """Log the findings to the search's run, where a benchmark finds them."""
    from puelvis.report.figures import save_figure, search_figure

    tags = findings_tags(dataset, result.cells) | {"mlflow.note.content": result.heading}
    tags |= {"metric": result.metric, "beats_chance": result.beats_chance}
    tags |= {f"best_{name}": value for name, value in result.cells[0][0].items()}
    # Under its trials' name too, so that it shows in their column.
    best = dict.fromkeys([result.objective, f"best_{result.objective}"], result.value)
    run.log(tags=tags, metrics=best | {"chance": result.chance})
    figure = search_figure(title, result.label, space.as_json(), result.cells, result.chance)
    with TemporaryDirectory() as folder:
        save_figure(figure, Path(folder, "trials.png" if space.has_ranges else "heat_map.png"))
        run.log_folder(Path(folder))


def findings_tags(dataset: Dataset, ranked: list[tuple[Cell, float | None]]) -> dict[str, Any]:
    """Return what a benchmark reads from a search's run."""
    kept = [pair for pair in ranked if pair[1] is not None][:_KEPT_CELLS]
    while len(json.dumps(kept)) > _LONGEST_TAG:
        kept.pop()
    sketch = triad_hashes(dataset)[:_SKETCH].tolist()
    return {"cells": json.dumps(kept), "trials": len(ranked), "data_sketch": json.dumps(sketch)}


def triad_hashes(dataset: Dataset) -> np.ndarray:
    return np.sort(pd.util.hash_pandas_object(dataset.triads(), index=False).to_numpy())
