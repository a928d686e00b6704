"""The bodies of requests and answers, as the OpenAPI document shows them."""

from typing import Annotated

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from puelvis.serving.limits import MOST_K, MOST_OWN_PHOTOS, MOST_PAIRS

K = Annotated[int, Field(ge=1, le=MOST_K, description="How many photos to return.")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Pair(_Body):
    user: str = Field("", description="An unknown or missing user gets the non-personal order.")
    item: str


class Question(Pair):
    k: K = 3
    vectors: list[list[float]] | None = Field(
        None,
        max_length=MOST_OWN_PHOTOS,
        fail_fast=True,
        description="The user's own photos, already encoded.",
    )
    encoder: str | None = Field(None, description="Their encoder, to have it checked.")
    images: list[Base64Bytes] | None = Field(
        None,
        min_length=1,
        max_length=MOST_OWN_PHOTOS,
        description="The user's own photos, in base64. Never URLs.",
    )


class Batch(_Body):
    pairs: list[Pair] = Field(max_length=MOST_PAIRS, fail_fast=True)
    k: K = 3


class Photo(BaseModel):
    photo: str
    score: float
    url: str
    reason: str | None = Field(description="The user's own photo that is most like this one.")
    reason_url: str | None
    credit: dict[str, str] | None = Field(description="From the dataset's attribution.csv.")


class Explanation(BaseModel):
    photos: list[Photo]
    personalised: bool


class BatchRow(Explanation):
    user: str
    item: str
    status: str = Field(description="ok, unknown item, or no photos by others.")


class BatchAnswer(BaseModel):
    results: list[BatchRow]


class Health(BaseModel):
    status: str
    model: str
    generation: str
    encoder: str | None
    synthetic: bool
    photos: int
    items: int
