"""What a search gives."""

from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from puelvis.core.results import UI_HINT, Failure
from puelvis.io.text_table import Table
from puelvis.studies.space import Cell, describe

OBJECTIVE = "validation_ndcg_at_10"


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
    chance: float
    """The validation NDCG@10 of a random order."""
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
        """The best cell's validation NDCG@10."""
        return self.cells[0][1] or 0.0

    @property
    def trials(self) -> pd.DataFrame:
        """One row per cell, best first: its settings, `validation_ndcg_at_10` and `state`."""
        rows = [
            {**cell, OBJECTIVE: value, "state": "pruned" if value is None else "complete"}
            for cell, value in self.cells
        ]
        return pd.DataFrame([*rows, *({**cell, "state": "failed"} for cell, _ in self.failures)])

    @property
    def name(self) -> str:
        return f"{self.model} on {self.city}" + (" (synthetic)" if self.synthetic else "")

    @property
    def heading(self) -> str:
        rival = "against" if self.beats_chance else "within the noise of"
        return (
            f"Best of {self.name}: {describe(self.cells[0][0])}. Validation NDCG@10 "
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
        table = Table([self.name, "validation NDCG@10"], [*rows, ["chance", f"{self.chance:.4f}"]])
        text = f"{table.plain()}\n\nBest: {describe(self.cells[0][0])}."
        advice = "The benchmark will use it, unless it finds a more thorough search."
        return f"{text} {advice}\n{UI_HINT}" if self.run_id else text

    def __repr__(self) -> str:
        return f"{self.heading}\n{self.trials.to_string(max_rows=30)}"

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(self.heading)}</b></p>{self.trials.to_html(max_rows=30)}"
