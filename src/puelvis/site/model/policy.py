"""The flags of the site's policy."""

import re

from pydantic import Field, field_validator

from puelvis.core.config import Config

_WEIGHTED = re.compile(r"(.+?)\s*:\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)", re.DOTALL)


class Policy(Config):
    """Which photos the site shows, and which it prefers. It stays with the model."""

    show_if: list[str] = Field(
        [],
        description="Show only photos with COLUMN=VALUE; also !=, >=, <=. Repeat for more. "
        "'' lifts all conditions.",
    )
    boost_column: list[str] = Field(
        [],
        description="A column of numbers, such as likes, that joins the order: COLUMN or "
        "COLUMN:WEIGHT. Repeat for more. '' for none.",
    )
    half_life: float = Field(
        0,
        ge=0,
        description="Prefer newer photos: the preference halves in so many days. 0 for none.",
    )
    people: bool = Field(False, description="Photos that are mainly a person do not come last.")
    signal: list[str] = Field(
        [],
        description="A signal of your own: module:Class or module:Class:WEIGHT. Repeat for more. "
        "'' for none.",
    )

    @field_validator("show_if", "boost_column", "signal", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("show_if", "boost_column", "signal")
    @classmethod
    def _without_blanks(cls, texts: list[str]) -> list[str]:
        return [text.strip() for text in texts if text.strip()]

    @property
    def boosts(self) -> list[tuple[str, float]]:
        """Each column and its weight. The catalogue holds their values as `boost_0`, and so on."""
        return [weighted(text) for text in self.boost_column]

    def overridden_by(self, flags: "Policy") -> "Policy":
        """Each flag that was given replaces its value here."""
        return Policy(**self.model_dump() | flags.given())


def weighted(text: str) -> tuple[str, float]:
    """Read NAME or NAME:WEIGHT."""
    parts = _WEIGHTED.fullmatch(text)
    return (parts[1], float(parts[2])) if parts else (text, 1.0)
