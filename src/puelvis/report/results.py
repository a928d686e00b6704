"""What a benchmark hands to its report, and study.toml, from which it can be run again.

It holds the benchmark's keywords. One of them, `resolved`, has each city's fingerprints and each
method's settings, which take the place of searches and defaults.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomli_w
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from puelvis.core.errors import InputError
from puelvis.core.plugins import KINDS
from puelvis.evaluation.ranking import KS
from puelvis.io.output import one_line

PLOTTED = ("auc", "ndcg_at_10", "rejected")
"""What is drawn against each setting that is varied."""
SIGNATURE = "Written by pu-elvis"


@dataclass(frozen=True)
class Method:
    """What a benchmark compares: a model with a sampler, and any settings of its own."""

    model: str
    sampler: str = "none"
    loss: str | None = None
    varied: tuple[tuple[str, Any], ...] = ()
    title: str | None = field(default=None, compare=False)
    """A display name, which stands for all but `varied`."""
    own: tuple[tuple[str, Any], ...] = ()
    """The settings that were listed with it. Unlike `varied`, they do not decide its rivals."""

    @property
    def is_trained(self) -> bool:
        return self.sampler != "none"

    @property
    def is_deterministic(self) -> bool:
        """Whether it cannot have a lucky seed. A plug-in may, even without training."""
        return not self.is_trained and ":" not in self.model

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.model, self.sampler, self.loss) if part and part != "none"]

    @property
    def variation(self) -> list[str]:
        return _assignments(self.varied)

    @property
    def spec(self) -> str:
        """As --baseline takes it."""
        return ",".join(["+".join(self.parts), *_assignments(self.own + self.varied)])

    def value_of(self, setting: str) -> Any:
        """Return its value of a varied setting, or None where that does not apply to it."""
        if setting in KINDS:
            return getattr(self, setting) if self.is_trained else None
        return dict(self.varied).get(setting)

    def without(self, setting: str) -> "Method":
        """Return what it shares with the methods that differ from it only in that setting."""
        if setting in KINDS:
            blank: dict[str, Any] = {setting: "none", "title": None}
            return replace(self, **blank)
        return replace(self, varied=tuple(pair for pair in self.varied if pair[0] != setting))

    def __str__(self) -> str:
        named = [self.title] if self.title else [" + ".join(self.parts), *_assignments(self.own)]
        return ", ".join([*named, *self.variation])


def _assignments(settings: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{name}={value}" for name, value in settings]


Pair = tuple[Method, Method]


@dataclass(frozen=True)
class Run:
    run_id: str | None
    seed: int
    epochs: int
    batching: str
    loss: str | None
    departures: str
    cases: pd.DataFrame
    metrics: dict[str, float]
    diagnostics: dict[str, float]


class FailedRun(NamedTuple):
    """Why a run is missing; or, without a method, the whole city."""

    reason: str
    method: Method | None = None
    seed: int | None = None

    @property
    def brief(self) -> str:
        """In one line: of a traceback, only the error."""
        return str(self._replace(reason=self.reason.strip().rpartition("\n")[2]))

    def __str__(self) -> str:
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.method}{seed}: {self.reason}" if self.method else self.reason


@dataclass
class DatasetResults:
    """Every run of a benchmark on one dataset, which the report calls a city."""

    name: str
    synthetic: bool = False
    statistics: dict[str, int] = field(default_factory=dict)
    sources: dict[Method, str] = field(default_factory=dict)
    """Each method's settings, and where they came from."""
    notes: list[str] = field(default_factory=list)
    """What was left unused and why, such as a search on another split."""
    results: dict[Method, list[Run]] = field(default_factory=dict)
    failures: list[FailedRun] = field(default_factory=list)
    settings: dict[Method, dict[str, Any]] = field(default_factory=dict)
    """The value of every setting that each method has."""
    data_fingerprint: str | None = None
    split_fingerprint: str | None = None
    given_split: str | None = None
    """For data that came with its split: "published", or else "given"."""

    @property
    def label(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @property
    def cases(self) -> pd.DataFrame:
        """The test cases, which all of its runs share."""
        return next(iter(self.results.values()))[0].cases

    def runs(self, method: Method, *beside: Method) -> list[Run]:
        """Return the method's runs of those seeds that the others have too."""
        rivals = [each for each in beside if not (each.is_deterministic or method.is_deterministic)]
        seeds = [{run.seed for run in self.results[other]} for other in rivals]
        return [run for run in self.results[method] if all(run.seed in each for each in seeds)]

    def mean(self, method: Method, metric: str, *beside: Method) -> float:
        """Average a metric over seeds; NaN where it does not apply."""
        runs = self.runs(method, *beside)
        found = [(run.metrics | run.diagnostics).get(metric, np.nan) for run in runs]
        return float(np.mean(found or np.nan))

    def siblings(self, method: Method) -> list[Method]:
        return [other for other in self.results if other.model == method.model]

    def curve(self, method: Method, metric: str) -> np.ndarray:
        """Return a metric at each k. A seed that is missing is left out for all of that model."""
        return np.array([self.mean(method, f"{metric}_at_{k}", *self.siblings(method)) for k in KS])


_SOURCE = "settings_from"
_HOW = (
    "To run this study again: puelvis benchmark --config study.toml",
    "A setting at the top of this file, or a flag, overrides those under [resolved].",
)


class CityRecord(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data_fingerprint: str | None = None
    split_fingerprint: str | None = None
    methods: dict[str, dict[str, Any]] = {}

    def settings_of(self, method: Method) -> dict[str, Any]:
        return {n: value for n, value in self.methods.get(str(method), {}).items() if n != _SOURCE}


def study_toml(
    keywords: Mapping[str, Any], cities: Sequence[DatasetResults], comments: Sequence[str]
) -> str:
    resolved = {}
    for city in (city for city in cities if city.settings):
        methods = {str(m): {_SOURCE: city.sources[m], **own} for m, own in city.settings.items()}
        fingerprints = {n: getattr(city, n) for n in ("data_fingerprint", "split_fingerprint")}
        resolved[city.name] = fingerprints | {"methods": methods}
    heading = "".join(f"# {one_line(line)}\n" for line in (*comments, *_HOW) if line)
    study = {**keywords, "tuned": False, "resolved": resolved}
    return f"{heading}\n{tomli_w.dumps(_without_none(study))}"


def read_resolved(resolved: Mapping[str, Any]) -> dict[str, CityRecord]:
    try:
        return TypeAdapter(dict[str, CityRecord]).validate_python(resolved)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(["resolved", *map(str, problem["loc"])])
        raise InputError(f"The study file's {place}: {problem['msg']}.") from error


def _without_none(value: Any) -> Any:
    """TOML has no null. A keyword that is left out is None."""
    if isinstance(value, Mapping):
        return {name: _without_none(each) for name, each in value.items() if each is not None}
    return [*map(_without_none, value)] if isinstance(value, list | tuple) else value
