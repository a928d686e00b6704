"""What one run is asked to do, and the names under which it is found again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import torch

from puelvis.compat.runs_0_1 import Release, original_values
from puelvis.core.arrays import BoolArray
from puelvis.core.hashing import digest
from puelvis.core.plugins import KINDS, code_digest, is_ours
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split, Train
from puelvis.evaluation.cases import Cases
from puelvis.models.losses import make_loss
from puelvis.sampling.pu import PU
from puelvis.training.resolve import (
    Overrides,
    Resolved,
    class_values,
    departures,
    plug_ins,
    resolve,
)

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from puelvis.training.callbacks import Observer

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
    observer: "Observer | None" = None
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
    overrides: Overrides | None = None
    release: Release | None = None
    """Set for a run that an earlier release began with other recipes."""
    start: WarmStart | None = None

    @cached_property
    def settings(self) -> Resolved:
        processes = self.hardware.processes
        return resolve(
            self.asked, self.dataset, self.overrides, processes=processes, release=self.release
        )

    @cached_property
    def plug_ins(self) -> dict[str, Any]:
        return plug_ins(self.settings)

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
        values = Settings().model_dump() | Protocol().model_dump() | class_values(self.plug_ins)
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
            "departures_from_paper": "; ".join(departures(self.settings, self.protocol)) or "none",
            "settings_from": self.settings.summary(),
            "job": self.key,
        }

    @property
    def params(self) -> dict[str, Any]:
        settings = self.settings.model_dump() if self.is_trained else self.settings.given()
        return settings | self.protocol.model_dump() | {"processes": self.hardware.processes}
