"""The bodies of requests and answers, as the OpenAPI document shows them."""

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, WithJsonSchema

from puelvis.picks.options import Picking
from puelvis.serving.limits import MAX_K, MAX_LIKED, MAX_LISTED, MAX_OWN_PHOTOS, MAX_PAIRS

Id = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
Status = Literal["ok", "unknown item", "no photos by others", "nothing left to show"]
Warnings = Annotated[list[str], Field(description="What was ignored, such as unknown parameters.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _share(name: str) -> Any:
    return Field(None, ge=0, le=1, description=Picking.model_fields[name].description)


def _photos(description: str, most: int) -> Any:
    return Field(None, max_length=most, fail_fast=True, description=description)


class Options(_Request):
    k: int = Field(3, ge=1, le=MAX_K, description="How many photos to return.")
    personal: float | None = _share("personal")
    variety: float | None = _share("variety")
    exclude: list[Id] | None = _photos("Photos not to return.", MAX_LISTED)
    among: list[Id] | None = _photos("The only photos to return.", MAX_LISTED)
    liked: list[Id] | None = _photos("Catalogue photos that the user liked.", MAX_LIKED)

    def picking(self) -> dict[str, Any]:
        """Return the keywords of `Explainer.answer` that were given."""
        given = self.model_fields_set & _PICKING
        return {name: value for name in given if (value := getattr(self, name)) is not None}


_PICKING = frozenset(Picking.model_fields)


class Pair(_Request):
    user: Id = Field("", description="An unknown or missing user gets the visitor's order.")
    item: Id


class Query(Options, Pair):
    pass


class Question(Query):
    vectors: list[Annotated[list[float], Field(fail_fast=True)]] | None = Field(
        None,
        max_length=MAX_OWN_PHOTOS,
        fail_fast=True,
        description="The user's own photos, already encoded.",
    )
    encoder: str | None = Field(None, description="Their encoder, to have it checked.")
    images: list[Base64Bytes] | None = Field(
        None,
        min_length=1,
        max_length=MAX_OWN_PHOTOS,
        fail_fast=True,
        description="The user's own photos, in base64. Never URLs.",
    )


class Batch(Options):
    """The options hold for every pair."""

    pairs: list[Pair] = Field(max_length=MAX_PAIRS, fail_fast=True)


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


class Picks(_Answer):
    photos: list[Photo]
    personalised: bool
    status: Status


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


class OwnPhoto(Shown):
    item: str


class OwnPhotos(_Answer):
    photos: list[OwnPhoto]
    total: int
    warnings: Warnings


class Health(Identity):
    status: Literal["ok", "stale"] = Field(description="Stale while a reload fails.")
    problem: str | None
    encoder: str | None
    synthetic: bool
    photos: int
    items: int
    age_seconds: float
    defaults: dict[str, float] = Field(description="The model's own `personal` and `variety`.")
