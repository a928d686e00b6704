"""The flags of the site's policy."""

from pydantic import Field, field_validator

from puelvis.core.section import Section


class Policy(Section):
    """Which photos the site shows, and which it prefers. It stays with the model."""

    show_if: list[str] = Field(
        [],
        description="Show only photos with COLUMN=VALUE; also !=, >=, <=. Repeat for more. "
        "'' lifts all conditions.",
    )
    boost_column: str = Field(
        "", description="A column of numbers, such as likes, that joins the order. '' for none."
    )
    half_life: float = Field(
        0,
        ge=0,
        description="Prefer newer photos: the preference halves in so many days. 0 for none.",
    )

    @field_validator("show_if", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value
