"""What a benchmark hands to its report."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.evaluation.expected import KS


class Arm(NamedTuple):
    """One method in a comparison."""

    model: str
    sampler: str

    def __str__(self) -> str:
        return self.model if self.sampler == "none" else f"{self.model} + {self.sampler}"


@dataclass(frozen=True)
class Result:
    """One run."""

    run_id: str
    seed: int
    epochs: int
    tags: dict[str, Any]
    cases: pd.DataFrame
    metrics: dict[str, float]
    diagnostics: dict[str, float]


@dataclass
class City:
    name: str
    synthetic: bool = False
    statistics: dict[str, int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """Each model's settings, and where they came from."""
    results: dict[Arm, list[Result]] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """Why some or all of its runs are missing."""

    @property
    def label(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    def mean(self, arm: Arm, metric: str) -> float:
        """Average a metric over seeds; NaN where it does not apply."""
        found = [(run.metrics | run.diagnostics).get(metric, np.nan) for run in self.results[arm]]
        return float(np.mean(found))

    def curve(self, arm: Arm, metric: str) -> np.ndarray:
        return np.array([self.mean(arm, f"{metric}_at_{k}") for k in KS])

    def sampler_pairs(self) -> list[tuple[Arm, Arm]]:
        """Pair each other sampler with the same model's uniform negatives."""
        pairs = ((arm, Arm(arm.model, "uniform")) for arm in self.results)
        return [(arm, plain) for arm, plain in pairs if arm != plain and plain in self.results]
