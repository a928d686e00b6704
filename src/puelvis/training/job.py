"""What one run is asked to do, and the names under which it is found again."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from puelvis.compat.taste_0_1 import values_before
from puelvis.core.hashing import digest
from puelvis.core.plugins import KINDS, code_digest
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.site.edits.retraining import Moderation
from puelvis.training.recipes import Recipes, departures
from puelvis.training.resolve import Overrides, Resolved, class_values, plug_ins, resolve
from puelvis.training.warm import WarmStart

KEY_VERSION = 2
"""Raise it when a change outside the plug-ins changes the result of every run."""
_FILTERS = {"min_user_photos", "min_candidates", "average"}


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
    recipes: Recipes = field(default_factory=Recipes)
    start: WarmStart | None = None
    moderation: Moderation = field(default_factory=Moderation)
    """The takedowns, rules and policy that its saved model is to have."""

    @cached_property
    def settings(self) -> Resolved:
        processes = self.hardware.processes
        return resolve(
            self.asked,
            self.dataset,
            self.overrides,
            processes=processes,
            recipes=self.recipes,
        )

    @property
    def is_trained(self) -> bool:
        return self.settings.is_trained

    @cached_property
    def key(self) -> str:
        """Equal for jobs that give the same ranks, which need only be done once.

        A setting enters only where it differs from what runs did before it existed, so a new one
        leaves old keys alone. The filters stay out, since they apply to the stored cases.
        """
        classes = plug_ins(self.settings)
        usual = Settings().model_dump() | Protocol().model_dump()
        usual |= class_values(classes) | values_before(classes["model"])
        values = self.settings.model_dump() | self.protocol.model_dump(exclude=_FILTERS)
        is_listed = self.settings.sampler == "published" and self.dataset.negatives is not None
        return digest(
            KEY_VERSION,
            [self.dataset.label, self.dataset.fingerprint, self.split.fingerprint, is_listed],
            {name: value for name, value in values.items() if value != usual.get(name)},
            [self.goal, self.study, self.hardware.processes, self.start and self.start.older.id],
            [
                (getattr(plug_in, "revision", 1), code_digest(plug_in))
                for plug_in in classes.values()
            ],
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
