"""What a caller may ask of a list of picks."""

from pydantic import Field

from puelvis.core.section import Section

PERSONAL = 0.5
VARIETY = 0.5


class Picking(Section):
    """How to get from scores to picks. What is left out takes the model's default."""

    personal: float | None = Field(
        None, ge=0, le=1, description="From the visitor's order (0) to the model's score alone (1)."
    )
    variety: float | None = Field(
        None, ge=0, le=1, description="How far to spread the picks over views and authors, 0 to 1."
    )
    exclude: list[str] = Field([], description="A photo not to return. Repeat for more.")
    among: list[str] | None = Field(None, description="Return only these photos. Repeat for more.")
    liked: list[str] = Field(
        [], description="A catalogue photo that the user liked. Repeat for more."
    )
