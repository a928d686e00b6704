"""The list of stages that a model holds, and what follows from it: its options and its prior."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core import plugins
from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.core.settings import Config
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.attributes import Appeal, Boost, Feedback, Recency, Shape
from puelvis.site.picks.filters import Copies, Exclude, Hidden, NearDuplicates
from puelvis.site.picks.history import History
from puelvis.site.picks.personal import Personal
from puelvis.site.picks.query import Query
from puelvis.site.picks.reasons import Details, Taste
from puelvis.site.picks.rerankers import Explore, Fallback, Last, PageVariety, Pins, Variety
from puelvis.site.picks.stage import ChangedItems, Signal, Stage
from puelvis.site.picks.typicality import Crowd, Typicality

DEFAULT: list[type[Stage]] = [
    *(Hidden, Exclude, NearDuplicates, Copies),
    *(Appeal, Typicality, Boost, Recency, Personal, Query, History, Shape, Feedback),
    *(Last, Pins, Fallback, PageVariety, Explore, Variety),
    *(Taste, Details),
]
"""The stages of a new model. They run in this order."""
BUILT_IN: dict[str, type[Stage]] = {stage.name: stage for stage in DEFAULT} | {Crowd.name: Crowd}


def default_stages() -> tuple[dict[str, Any], ...]:
    """Spell out every setting, so that later defaults never change a saved model's answers."""
    return tuple({"stage": stage.name, **plugins.own_defaults(stage)} for stage in DEFAULT)


def stages_of(model: SavedModel) -> list[Stage]:
    """Make the model's stages. The signals of the site's own code follow the built-in ones."""
    stages = [_make(model, BUILT_IN, Stage, stored) for stored in model.stages]
    own = [_make(model, {}, Signal, _parse_signal(text)) for text in model.policy.signal]
    end = max(n for n, stage in enumerate(stages) if isinstance(stage, Signal)) + 1
    return [*stages[:end], *own, *stages[end:]]


def check_signals(texts: Iterable[str]) -> None:
    """Refuse a `--signal` that cannot be loaded, before any work is spent."""
    for settings in map(_parse_signal, texts):
        signal = plugins.find("signal", settings.pop("stage"), {}, Signal)
        plugins.check_settings("signal", signal, settings)


def _parse_signal(text: str) -> dict[str, Any]:
    """Read `module:Class` or `module:Class:WEIGHT`."""
    name, _, weight = text.rpartition(":")
    return {"stage": name, "weight": weight} if ":" in name else {"stage": text}


def _make(
    model: SavedModel, known: Mapping[str, type[Stage]], base: type, stored: Mapping[str, Any]
) -> Stage:
    settings, kind = dict(stored), base.__name__.lower()
    stage = plugins.find(kind, settings.pop("stage"), known, base)(model)
    plugins.configure(stage, kind, settings)
    if isinstance(stage, Signal) and isinstance(stage.words, str):
        stage.words = [stage.words]
    return stage


def label(stage: Stage) -> str:
    return stage.name or type(stage).__name__


def _configs(stages: Iterable[type[Stage]]) -> tuple[type[Config], ...]:
    # pydantic lists the fields of the last base first.
    return tuple(dict.fromkeys(s.Options for s in stages if s.Options is not Config))[::-1]


class Picking(*_configs(DEFAULT)):  # type: ignore[misc]
    """How to get from an item's photos to picks. What is left out takes the model's default."""


@cache
def options_of(stages: tuple[type[Stage], ...]) -> type[Config]:
    """Return `Picking`, with the options of any signals from the site's own code."""
    own = [config for config in _configs(stages) if not issubclass(Picking, config)]
    return type("Picking", (*own, Picking), {}) if own else Picking


def precompute(model: SavedModel, items: pd.Series | None = None) -> SavedModel:
    """Let the stages write their columns for these items, or for all."""
    work = ChangedItems(model, items)
    for stage in stages_of(model):
        stage.precompute(work)
    return replace(model, catalogue=model.catalogue.assign(**work.written))


def signal_table(model: SavedModel) -> pd.DataFrame:
    """Return the catalogue as signals read it."""
    catalogue = model.catalogue
    votes = catalogue["votes"].ne(False) if "votes" in catalogue else True
    return catalogue.assign(item_number=pd.factorize(catalogue["item"])[0], votes=votes)


def prior_values(stages: Iterable[Stage], photos: pd.DataFrame) -> dict[Signal, FloatArray]:
    """Return each signal's unweighted `per_photo` values. Their weighted sum is the prior."""
    found = {}
    for stage in stages:
        if isinstance(stage, Signal) and (values := stage.per_photo(photos)) is not None:
            found[stage] = values = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
            if values.shape != (len(photos),):
                raise InputError(
                    f"{label(stage)}.per_photo gave the shape {values.shape}. It must give one "
                    f"number for each of the {len(photos):,} photos."
                )
    return found


def prior_parts(model: SavedModel) -> pd.DataFrame:
    """Return each signal's weighted part of the prior, with a row for each photo."""
    found = prior_values(stages_of(model), signal_table(model))
    parts = {label(signal): signal.weight * values for signal, values in found.items()}
    return pd.DataFrame(parts, model.catalogue.index)
