"""What one run is asked to do, and what it gives. Lightning is not imported for either."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from puelvis.compat.runs_0_1 import Release, original_values
from puelvis.core.arrays import BoolArray
from puelvis.core.console import as_lines
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.plugins import KINDS, code_digest, is_ours
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Split, Train
from puelvis.evaluation.ranking import Cases, summarise
from puelvis.models.base import Scorer
from puelvis.models.losses import make_loss
from puelvis.sampling.pu import PU
from puelvis.training import resolve
from puelvis.training.resources import CostMeter

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from puelvis.site.explainer import Explainer
    from puelvis.site.model.model import SavedModel

MIN_REPEAT_USERS = 20
"""With fewer users of two or more reviews, validation cannot tell whether an epoch helps."""
KEY_VERSION = 2
"""Raise it when a change outside the plug-ins changes the result of every run."""
_FILTERS = {"min_user_photos", "min_candidates", "average"}


@dataclass(frozen=True)
class WarmStart:
    """An older model that a training goes on from."""

    id: str
    weights: Mapping[str, np.ndarray]
    users: pd.Series
    """The id of each row of its table of users; null for a forgotten one."""
    epochs: int
    was_trained: BoolArray
    """For each photo of the job's dataset, whether the older model was trained on it."""
    trained_photos: int | None
    """Format 2 of saved models noted only this number, and not which photos they were."""


@dataclass(frozen=True)
class Hooks:
    """Whoever follows a run from outside. With none, it leaves no trace."""

    folder: Path | None = None
    """Holds each phase's checkpoint, from which it resumes."""
    best_weights: Path | None = None
    log_curves: Callable[[Sequence[tuple[str, float, int]]], None] | None = None
    """Takes points of the curves, each as a name, a value and an epoch."""
    callbacks: "Sequence[Callback]" = ()


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    split: Split
    asked: Settings
    protocol: Protocol
    goal: Literal["test", "all-data", "trial"] = "test"
    hardware: Hardware = field(default_factory=Hardware)
    study: str = ""
    """The search that a trial belongs to."""
    overrides: resolve.Overrides | None = None
    release: Release | None = None
    """Set for a run that an earlier release began with other recipes."""
    start: WarmStart | None = None

    @cached_property
    def settings(self) -> resolve.Resolved:
        processes = self.hardware.processes
        return resolve.resolve(self.asked, self.dataset, self.overrides, processes, self.release)

    @cached_property
    def plug_ins(self) -> dict[str, Any]:
        return resolve.plug_ins(self.settings)

    @cached_property
    def has_few_repeat_users(self) -> bool:
        firsts = np.unique(self.dataset.review, return_index=True)[1]
        return bool((np.bincount(self.dataset.user[firsts]) > 1).sum() < MIN_REPEAT_USERS)

    @property
    def skips_epochs(self) -> bool:
        """Whether `taste` has too little to learn from, and is only fitted in closed form."""
        is_open = self.settings.epochs is None and "max_epochs" not in self.asked.given()
        is_fresh_taste = self.settings.model == "taste" and not self.start
        return is_open and is_fresh_taste and self.goal != "trial" and self.has_few_repeat_users

    def has_test_cases(self) -> bool:
        fold = self.split.refit
        cases = Cases.of(self.dataset, fold, Train.of(self.dataset, fold.train))
        return bool(self.protocol.counts(cases.user_photos, cases.sizes).any())

    @property
    def values_before_settings(self) -> dict[str, Any]:
        """For each setting, what runs did before it existed."""
        values = Settings().model_dump() | Protocol().model_dump()
        values |= resolve.class_values(self.plug_ins)
        if issubclass(self.plug_ins.get("sampler", object), PU):
            # "style" was the default, and without stages it has always meant "plain".
            is_style = self.settings.stages or self.settings.own("sampler")["space"] == "style"
            values["sampler.space"] = "style" if is_style else "plain"
        return values | original_values(self.plug_ins["model"])

    @property
    def corrections(self) -> list[str]:
        """Name what earlier releases ignored in a user's plug-ins. Their runs do not count."""
        sampler, loss, found = self.plug_ins.get("sampler"), self.plug_ins.get("loss"), []
        if sampler and not is_ours(sampler) and self.settings.percentile != sampler.percentile:
            found.append("percentile")
        with torch.random.fork_rng(devices=[]):
            if loss and not is_ours(loss) and list(make_loss(self.settings).parameters()):
                found.append("loss parameters")
        return found

    @property
    def is_trained(self) -> bool:
        return self.settings.is_trained

    @cached_property
    def key(self) -> str:
        """Equal for jobs that give the same ranks, which need only be done once.

        A setting enters only where it differs from what runs did before it existed, so a new one
        leaves old keys alone. The filters stay out, since they apply to the stored cases.
        """
        usual = self.values_before_settings
        values = self.settings.model_dump() | self.protocol.model_dump(exclude=_FILTERS)
        is_listed = self.settings.sampler == "published" and self.dataset.negatives is not None
        return digest(
            KEY_VERSION,
            [self.dataset.label, self.dataset.fingerprint, self.split.fingerprint, is_listed],
            {name: value for name, value in values.items() if value != usual.get(name)},
            [self.goal, self.study, self.hardware.processes, self.start and self.start.id],
            [(plug_in.revision, code_digest(plug_in)) for plug_in in self.plug_ins.values()],
            *self.corrections,
        )

    @property
    def method(self) -> str:
        """Such as "elvis+pu". The loss is named where it is not the model's own."""
        settings = self.settings
        parts = [settings.model, settings.sampler] if self.is_trained else [settings.model]
        return "+".join([*parts, *([str(settings.loss)] if self.asked.loss and parts[1:] else [])])

    @property
    def name(self) -> str:
        return f"{self.method} on {self.dataset.label}, seed {self.settings.seed}"

    @property
    def title(self) -> str:
        """The name, with whatever else was asked that tells this run from others."""
        given = self.asked.given() | self.protocol.model_dump(exclude_defaults=True)
        notes = ["all data"] * (self.goal == "all-data") + ["warm start"] * bool(self.start)
        notes += [f"{name} {v}" for name, v in given.items() if name not in (*KINDS, "seed")]
        return f"{self.name} ({', '.join(notes)})" if notes else self.name

    @property
    def tags(self) -> dict[str, Any]:
        departures = resolve.departures(self.settings, self.protocol)
        return {
            "kind": self.goal,
            "city": self.dataset.name,
            "model": self.settings.model,
            "sampler": self.settings.sampler,
            "loss": self.settings.loss or "none",
            "batching": self.settings.batching if self.is_trained else "none",
            "protocol": self.protocol.name,
            "synthetic": self.dataset.synthetic,
            "data_fingerprint": self.dataset.fingerprint,
            "split_fingerprint": self.split.fingerprint,
            "departures_from_paper": "; ".join(departures) or "none",
            "settings_from": self.settings.summary(),
            "job": self.key,
        }

    @property
    def params(self) -> dict[str, Any]:
        settings = self.settings.model_dump() if self.is_trained else self.settings.given()
        return settings | self.protocol.model_dump() | {"processes": self.hardware.processes}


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
        names = [*paired.MEASURES, paired.PERSONAL]
        found = [paired.interval(side, name, self.job.protocol.average) for name in names]
        return pd.DataFrame(map(vars, found), names, ["mean", "low", "high"])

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
        scorer = resolve.make_scorer(job.settings, 0, train.features.width).eval()
        scorer.prepare(train)
        fitted = Fitted(scorer, scorer.state_dict(), train, fold)
        return Result(job, 0, losses={"train_loss": []}, cost=meter.read(), fitted=fitted)
