"""The bodies of answers, as the OpenAPI document shows them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["ok", "unknown item", "no photos by others", "nothing left to show"]
Warnings = Annotated[list[str], Field(description="What was ignored, such as unknown parameters.")]


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Problem(_Answer):
    detail: str


class Credit(_Answer):
    """From the dataset's attribution.csv."""

    author: str
    source: str = Field(description="A link, or empty.")
    licence: str = Field(description="As written there: a link, a name, or empty.")
    licence_name: str
    licence_url: str = Field(description="A link, or empty.")


class Shown(_Answer):
    photo: str
    url: str
    credit: Credit | None


class Photo(Shown):
    score: float
    why: str = Field(description="Why it was chosen, in words.")
    reason: str | None = Field(description="The user's own or liked photo that is most like it.")
    reason_url: str | None
    reason_credit: Credit | None
    propensity: float | None = Field(description="For a first pick, its chance of being first.")
    match: float | None = Field(description="How well it matches the `query`.")
    width: int | None = Field(description="Of the whole upright photo, where it is known.")
    height: int | None
    crop: tuple[float, float, float, float] | None = Field(
        description="With an `aspect`: left, top, right and bottom, as shares of the photo."
    )


class Picks(_Answer):
    photos: list[Photo]
    personalised: bool
    status: Status
    impression: str | None = Field(description="Report a click on the first photo with this id.")


class Identity(_Answer):
    model: str
    generation: str = Field(description="Changes with each training and each edit.")
    run_id: str | None = Field(description="The MLflow run that trained it.")
    version: str | None = Field(description="NAME/NUMBER, for a model from the registry.")


class Explanation(Identity, Picks):
    warnings: Warnings


class BatchRow(Picks):
    user: str
    item: str


class BatchAnswer(Identity):
    results: list[BatchRow]
    warnings: Warnings


class Recorded(_Answer):
    accepted: int
    ignored: int
    warnings: Warnings


class Topics(_Answer):
    topics: list[str]
    words: bool = Field(description="Whether `query` also takes free words.")


class Name(_Answer):
    id: str
    photos: int


class _Found(_Answer):
    total: int = Field(description="How many ids hold `q`. With 0, those listed are spelt like it.")
    warnings: Warnings


class Items(_Found):
    items: list[Name]


class Users(_Found):
    users: list[Name]


class Listed(Shown):
    item: str


class Listing(_Answer):
    photos: list[Listed]
    total: int
    warnings: Warnings


class Health(Identity):
    status: Literal["ok", "stale"] = Field(description="Stale while a reload fails.")
    problem: str | None
    log: Literal["off", "ok", "failing"]
    encoder: str | None
    synthetic: bool
    photos: int
    items: int
    age_seconds: float
    defaults: dict[str, float] = Field(description="The model's own `personal` and `variety`.")
