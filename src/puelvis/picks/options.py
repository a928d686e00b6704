"""What a caller may ask of a list of picks: the options that the stages declare, together."""

from collections.abc import Iterable
from functools import cache

from puelvis.core.section import Section
from puelvis.picks.stage import Stage
from puelvis.picks.stages import DEFAULT


def _sections(stages: Iterable[type[Stage]]) -> tuple[type[Section], ...]:
    # pydantic lists the fields of the last base first.
    return tuple(dict.fromkeys(s.Options for s in stages if s.Options is not Section))[::-1]


class Picking(*_sections(DEFAULT)):  # type: ignore[misc]
    """How to get from an item's photos to picks. What is left out takes the model's default."""


@cache
def options_of(stages: tuple[type[Stage], ...]) -> type[Section]:
    """Return `Picking`, with the options of any signals from the site's own code."""
    own = [section for section in _sections(stages) if not issubclass(Picking, section)]
    return type("Picking", (*own, Picking), {}) if own else Picking
