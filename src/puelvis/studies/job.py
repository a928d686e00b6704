"""What one run is asked to do, and the names under which it is tracked."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from puelvis.core.hashing import digest
from puelvis.core.plugins import source_digest
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.models import model_class
from puelvis.sampling import sampler_class
from puelvis.training.datamodule import Phase, PhotoDataModule
from puelvis.training.resolve import departures


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    split: Split
    settings: Settings
    """Resolved: every value is the one that is used."""
    protocol: Protocol
    goal: Literal["test", "all-data", "trial"] = "test"
    hardware: Hardware = field(default_factory=Hardware)
    study: str = ""
    """The search that a trial belongs to."""

    @property
    def is_trained(self) -> bool:
        return model_class(self.settings.model).loss is not None

    @cached_property
    def key(self) -> str:
        """Equal for jobs of the same data, settings and seed, which need only be done once."""
        components: list[type] = [model_class(self.settings.model)]
        if self.is_trained:
            components.append(sampler_class(self.settings.sampler))
        return digest(
            [self.dataset.label, self.dataset.fingerprint, self.split.fingerprint],
            [self.settings.model_dump(), self.protocol.model_dump()],
            [self.goal, self.study, self.hardware.processes, *map(source_digest, components)],
        )

    def data(self, phase: Phase) -> PhotoDataModule:
        return PhotoDataModule(
            self.dataset,
            self.settings,
            phase=phase,
            split=self.split,
            processes=self.hardware.processes,
        )

    @property
    def name(self) -> str:
        sampler = f"+{self.settings.sampler}" if self.is_trained else ""
        return f"{self.dataset.label} {self.settings.model}{sampler} seed {self.settings.seed}"

    @property
    def tags(self) -> dict[str, Any]:
        return {
            "kind": self.goal,
            "city": self.dataset.name,
            "model": self.settings.model,
            "sampler": self.settings.sampler,
            "batching": self.settings.batching if self.is_trained else "none",
            "protocol": self.protocol.name,
            "synthetic": self.dataset.synthetic,
            "data_fingerprint": self.dataset.fingerprint,
            "split_fingerprint": self.split.fingerprint,
            "departures_from_paper": "; ".join(departures(self.settings, self.protocol)) or "none",
            "job": self.key,
        }

    @property
    def params(self) -> dict[str, Any]:
        settings = self.settings.model_dump() if self.is_trained else self.settings.given()
        return settings | self.protocol.model_dump() | {"processes": self.hardware.processes}
