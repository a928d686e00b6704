"""The built-in stages, and the list of them that a model holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from puelvis.core import plugins
from puelvis.site.picks.annotators import Dimensions, Reason
from puelvis.site.picks.explore import Explore
from puelvis.site.picks.filters import Copies, Exclude, Hidden, NearDuplicates
from puelvis.site.picks.rerankers import Fallback, Last, PageVariety, Pins, Variety
from puelvis.site.picks.signals.attributes import Appeal, Boost, Recency
from puelvis.site.picks.signals.feedback import Feedback
from puelvis.site.picks.signals.history import History
from puelvis.site.picks.signals.personal import Personal
from puelvis.site.picks.signals.query import Query
from puelvis.site.picks.signals.shape import Shape
from puelvis.site.picks.signals.typicality import Crowd, Typicality
from puelvis.site.picks.stage import Signal, Stage

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel

DEFAULT: list[type[Stage]] = [
    *(Hidden, Exclude, NearDuplicates, Copies),
    *(Personal, History, Query, Shape, Feedback, Appeal, Typicality, Boost, Recency),
    *(Last, Pins, Fallback, PageVariety, Explore, Variety),
    *(Reason, Dimensions),
]
"""The stages of a new model. They run in this order, and `why` names them in it."""
BUILT_IN: dict[str, type[Stage]] = {stage.name: stage for stage in DEFAULT} | {Crowd.name: Crowd}


def default_stages() -> tuple[dict[str, Any], ...]:
    """Spell out every setting, so that later defaults never change a saved model's answers."""
    return tuple({"stage": stage.name, **plugins.own_defaults(stage)} for stage in DEFAULT)


def stages_of(model: SavedModel) -> list[Stage]:
    """Make the model's stages. The signals of the site's own code follow the built-in ones."""
    stages = [_made(model, BUILT_IN, Stage, stored) for stored in model.stages]
    own = [_made(model, {}, Signal, signal_of(text)) for text in model.policy.signal]
    end = max(n for n, stage in enumerate(stages) if isinstance(stage, Signal)) + 1
    return [*stages[:end], *own, *stages[end:]]


def check_signals(texts: Iterable[str]) -> None:
    """Refuse a `--signal` that cannot be loaded, before any work is spent."""
    for settings in map(signal_of, texts):
        plugins.checked(
            "signal", plugins.find("signal", settings.pop("stage"), {}, Signal), settings
        )


def signal_of(text: str) -> dict[str, Any]:
    """Read `module:Class` or `module:Class:WEIGHT`."""
    name, _, weight = text.rpartition(":")
    return {"stage": name, "weight": weight} if ":" in name else {"stage": text}


def _made(
    model: SavedModel, known: Mapping[str, type[Stage]], base: type, stored: Mapping[str, Any]
) -> Stage:
    settings, kind = dict(stored), base.__name__.lower()
    stage = plugins.find(kind, settings.pop("stage"), known, base)(model)
    plugins.configure(stage, kind, settings)
    if isinstance(stage.words, str):
        stage.words = [stage.words]
    return stage


def label(stage: Stage) -> str:
    return stage.name or type(stage).__name__
