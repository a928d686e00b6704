"""What a caller may ask of a list of picks: the options that the stages declare, together."""

from collections.abc import Iterable
from functools import cache

from puelvis.core.config import Config
from puelvis.site.picks.stage import Stage
from puelvis.site.picks.stages import DEFAULT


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
