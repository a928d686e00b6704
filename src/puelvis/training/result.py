"""What a run gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd
from torch import Tensor

from puelvis.core.errors import InputError
from puelvis.core.results import as_lines
from puelvis.data.split import Fold, Train
from puelvis.evaluation import paired
from puelvis.evaluation.metrics import summarise
from puelvis.models.base import Scorer
from puelvis.training.job import Job

if TYPE_CHECKING:
    from puelvis.site.explainer import Explainer
    from puelvis.site.model.model import SavedModel

_HEADLINE = ("auc", "ndcg_at_10", "recall_at_10")


class Fitted(NamedTuple):
    """A trained scorer, and what it was trained on."""

    scorer: Scorer
    train: Train
    fold: Fold
    encoded: Tensor | None = None
    """Every photo of the dataset, where a test has encoded them."""


@dataclass(repr=False, eq=False)
class Result:
    """A trained model, and how it did on test."""

    job: Job
    epochs: int
    """The number of epochs, as given or as validation chose it."""
    cases: pd.DataFrame | None = None
    """One row per test photo: how many of its `candidates` were `above` it, and if it `counted`."""
    validation: dict[str, float] = field(default_factory=dict)
    """The validation metrics of the chosen epoch."""
    diagnostics: dict[str, float] = field(default_factory=dict)
    """What the sampler did to the draws."""
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Each epoch's `select_loss` and `train_loss`."""
    run_id: str | None = None
    """The MLflow run, unless it was not tracked."""
    registered: str | None = None
    """Its place in MLflow's registry, such as "models:/site/3"."""
    saved: str | None = None
    """The folder in which the model was saved."""
    fitted: Fitted | None = None
    make_explainer: "Callable[[], Explainer] | None" = None
    """`puelvis.train` sets it. A study never needs one."""

    @property
    def name(self) -> str:
        return self.job.name

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, with the value that was used."""
        return self.job.params

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The test metrics, such as "auc" and "ndcg_at_10". Empty where there was no test."""
        if self.cases is None:
            return {}
        dropped = len(self.job.split.refit.held_out) - len(self.cases)
        counted = self.cases[self.cases["counted"]]
        return summarise(counted, self.job.protocol.average) | {"dropped_cases": dropped}

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The headline metrics' mean, low and high: 95% intervals over users, for this one seed.

        `personal_gap` is the AUC that is lost when the wrong user asks.
        """
        if self.cases is None:
            return pd.DataFrame(columns=["mean", "low", "high"])
        side = paired.Side([self.cases[self.cases["counted"]]])
        names = [*_HEADLINE, paired.PERSONAL]
        found = [paired.interval(side, name, self.job.protocol.average) for name in names]
        return pd.DataFrame(
            [(f.mean, f.low, f.high) for f in found], names, ["mean", "low", "high"]
        )

    def doubts(self) -> list[str]:
        """Say where the test gives no reason to trust the model."""
        if self.cases is None or self.job.settings.model == "random":
            return []
        bars = {"auc": (0.5, "chance"), "personal_gap": (0.0, "for the wrong user")}
        return [
            f"The model is no better than {rival} on these {self.metrics['cases']:,} cases: "
            "{} {mean:z.3f} [{low:z.3f}, {high:z.3f}].".format(name, **self.intervals.loc[name])
            for name, (bar, rival) in bars.items()
            if not self.intervals["low"][name] > bar
        ]

    @cached_property
    def explainer(self) -> "Explainer":
        """The model with all the dataset's photos, ready to pick from them or to be saved."""
        if self.make_explainer is None:
            raise InputError("This result keeps no model. `puelvis.train` gives one that does.")
        return self.make_explainer()

    @property
    def model(self) -> "SavedModel":
        return self.explainer.model

    def without_model(self) -> Self:
        return replace(self, fitted=None, make_explainer=None)

    def as_dict(self) -> dict[str, Any]:
        details = {
            "synthetic": self.job.dataset.synthetic,
            "settings": self.settings,
            "metrics": self.metrics or None,
            "intervals": self.intervals.to_dict("index"),
            "diagnostics": self.diagnostics,
        }
        return self._describe(details)

    def __str__(self) -> str:
        details: dict[str, Any] = {}
        if self.metrics:
            details["cases"] = self.metrics["cases"]
            for name, row in self.intervals.to_dict("index").items():
                details[name] = "{mean:.4f} [{low:.4f}, {high:.4f}]".format(**row)
            details["wrong_user_auc"] = self.metrics["wrong_user_auc"]
        return as_lines(self._describe(details))

    def _describe(self, details: dict[str, Any]) -> dict[str, Any]:
        places = {"saved": self.saved, "registered": self.registered}
        about = {"run_id": self.run_id, "run": self.name, "epochs": self.epochs}
        return about | details | {name: place for name, place in places.items() if place}

    def _heading(self) -> str:
        tested = f"{self.metrics['cases']:,} test cases" if self.metrics else "no test"
        return f"{self.name}: {self.epochs} epochs, {tested}"

    def __repr__(self) -> str:
        table = self.intervals.round(4).to_string() if self.metrics else ""
        return f"{self._heading()}\n{table}".strip()

    def _repr_html_(self) -> str:
        table = self.intervals.round(4).to_html() if self.metrics else ""
        return f"<p><b>{escape(self._heading())}</b></p>{table}"
