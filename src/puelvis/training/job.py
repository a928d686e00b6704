"""What one run is asked to do, and the names under which it is found again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from puelvis.compat.runs_0_1 import Release, original_values
from puelvis.core.arrays import BoolArray
from puelvis.core.hashing import digest
from puelvis.core.plugins import KINDS, code_digest
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split, Train
from puelvis.evaluation.cases import Cases
from puelvis.training.resolve import (
    Overrides,
    Resolved,
    class_values,
    departures,
    plug_ins,
    resolve,
)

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

    def has_test_cases(self) -> bool:
        fold = self.split.refit
        cases = Cases.of(self.dataset, fold, Train.of(self.dataset, fold.train))
        return bool(self.protocol.counts(cases.user_photos, cases.sizes).any())

    @property
    def values_before_settings(self) -> dict[str, Any]:
        """For each setting, what runs did before it existed."""
        values = Settings().model_dump() | Protocol().model_dump() | class_values(self.plug_ins)
        return values | original_values(self.plug_ins["model"])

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
