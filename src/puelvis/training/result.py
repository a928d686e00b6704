"""What a run gives. It imports no Lightning, which data that teaches no epoch never needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from puelvis.core.errors import InputError
from puelvis.core.results import as_lines
from puelvis.data.split import Fold, Train
from puelvis.models.base import Scorer
from puelvis.training.job import MIN_REPEAT_USERS, Job
from puelvis.training.resolve import make_scorer
from puelvis.training.resources import CostMeter

if TYPE_CHECKING:
    from puelvis.site.explainer import Explainer
    from puelvis.site.model.model import SavedModel

_HEADLINE = ("auc", "ndcg_at_10", "recall_at_10")


class Fitted(NamedTuple):
    """A trained scorer, and what it was trained on."""

    scorer: Scorer
    weights: dict[str, Tensor]
    """The scorer's, and those of its loss."""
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
    cost: dict[str, float] = field(default_factory=dict)
    """`train_seconds` and `peak_memory_mb` of both phases: with the sampler, without the test."""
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
        """The test metrics, such as "auc", and the `cost`. Empty where there was no test."""
        if self.cases is None:
            return {}
        from puelvis.evaluation.metrics import summarise

        dropped = len(self.job.split.refit.held_out) - len(self.cases)
        counted = self.cases[self.cases["counted"]]
        tested = summarise(counted, self.job.protocol.average)
        return tested | {"dropped_cases": dropped} | self.cost

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The headline metrics' mean, low and high: 95% intervals over users, for this one seed.

        `personal_gap` is the AUC that is lost when the wrong user asks.
        """
        if self.cases is None:
            return pd.DataFrame(columns=["mean", "low", "high"])
        from puelvis.evaluation import paired

        side = paired.Side([self.cases[self.cases["counted"]]])
        names = [*_HEADLINE, paired.PERSONAL]
        found = [paired.interval(side, name, self.job.protocol.average) for name in names]
        return pd.DataFrame(
            [(f.mean, f.low, f.high) for f in found], names, ["mean", "low", "high"]
        )

    def _epochs_in_words(self) -> str:
        """Where no epoch was run, say why, and what was fitted all the same."""
        job = self.job
        if self.epochs or "epochs" in job.asked.given():
            return str(self.epochs)
        if not job.is_trained:
            return f"0 ({job.settings.model} needs no training)"
        if job.start:
            return "0 (as many as the older model ran)"
        why = "no epoch did better on validation"
        if job.skips_epochs:
            why = f"fewer than {MIN_REPEAT_USERS} users have photos of two or more items"
        return f"0 ({why}, so the model keeps only what is fitted in closed form)"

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
        return as_lines(self._describe(details | self.cost) | {"epochs": self._epochs_in_words()})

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


def fit_in_closed_form(job: Job) -> Result:
    """Do a job that has neither an epoch nor a test."""
    fold = Fold.in_matrix(np.arange(len(job.dataset)), np.arange(0))
    train = Train.of(job.dataset, fold.train)
    with torch.random.fork_rng(devices=[]), CostMeter("cpu") as meter:
        scorer = make_scorer(job.settings, 0, train.features.width).eval()
        scorer.prepare(train)
        fitted = Fitted(scorer, scorer.state_dict(), train, fold)
        return Result(job, 0, losses={"train_loss": []}, cost=meter.read(), fitted=fitted)
