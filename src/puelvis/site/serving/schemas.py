"""The OpenAPI document: the bodies of answers, and what FastAPI cannot see of our routes."""

from copy import deepcopy
from itertools import filterfalse
from typing import Annotated, Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from puelvis.site.serving.middleware import is_open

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
    caption: str | None = Field(description="The picture's alternative text.")


class Photo(Shown):
    score: float
    why: str = Field(description="The reasons as a sentence for the visitor, or empty.")
    reasons: list[dict[str, Any]] = Field(description="A `code` and its evidence, strongest first.")
    reason: str | None = Field(description="The user's own or liked photo that it resembles.")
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


class Item(Name):
    name: str = Field(description="From items.csv, or else the id.")


class _Found(_Answer):
    total: int = Field(description="How many hold `q`. With 0, those listed are spelt like it.")
    warnings: Warnings


class Items(_Found):
    items: list[Item]


class Users(_Found):
    users: list[Name]


class Listed(Shown):
    item: str
    item_name: str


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
    defaults: dict[str, float] = Field(description="Of `personal`, `typical` and `variety`.")


_REFUSALS = {
    401: "The token, or a photo's signature, is missing or wrong.",
    404: "The model has no such item, user or photo.",
    413: "The body is too large.",
    422: "Anything else that is wrong with the request.",
    503: "Too many large requests are waiting, or an encoder's weights are missing. Try again.",
}
_TOO_LONG = {"description": "The URL and headers are over 64 kB.", "content": {"text/plain": {}}}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": Problem.model_json_schema()}}
    return {status: {"description": _REFUSALS[status], "content": content} for status in statuses}


def takes_query(schema: TypeAdapter[Any]) -> dict[str, Any]:
    described = schema.json_schema()
    parameters = []
    for name, field in described["properties"].items():
        kind = field.get("anyOf", [field])[0]  # A query cannot spell null.
        if kind.get("type") == "array":
            kind = {"type": "array", "items": {"type": "string"}}  # The URL's length bounds it.
        elif not isinstance(kind.get("type"), str):
            kind = {"type": "string"}
        is_required = name in described.get("required", ())
        about = {"required": is_required, "description": field.get("description", "")}
        parameters.append({"name": name, "in": "query", "schema": kind, **about})
    return {"parameters": parameters}


def takes_body(schema: TypeAdapter[Any]) -> dict[str, Any]:
    described = schema.json_schema(ref_template="#/components/schemas/{model}")
    content = {"application/json": {"schema": described}}
    return {"requestBody": {"required": True, "content": content}}


def openapi_document(app: FastAPI, *, has_token: bool) -> dict[str, Any]:
    spec = app.openapi()
    spec["servers"] = [{"url": "."}]
    for operation in (one for path in spec["paths"].values() for one in path.values()):
        operation["responses"]["400"] = _TOO_LONG
        if body := operation.get("requestBody"):
            described = body["content"]["application/json"]["schema"]
            spec["components"]["schemas"] |= described.pop("$defs", {})
    if has_token:
        spec["components"]["securitySchemes"] = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
        for path in filterfalse(is_open, spec["paths"]):
            for operation in spec["paths"][path].values():
                operation["security"] = [{"HTTPBearer": []}]
    return spec


def with_examples(document: dict[str, Any], item: str) -> dict[str, Any]:
    """Give each request an example that works as it stands, and that is not logged."""
    document, preview = deepcopy(document), {"k": 2, "log": False}
    bodies: dict[str, dict[str, Any]] = {
        "/explain": {"item": item, **preview},
        "/explain/batch": {"pairs": [{"item": item}], **preview},
        "/events": {"impression": "from an answer", "event": "click"},
    }
    for path, body in bodies.items():
        content = document["paths"][path]["post"]["requestBody"]["content"]
        content["application/json"]["example"] = body
    for parameter in document["paths"]["/explain"]["get"]["parameters"]:
        if parameter["name"] in bodies["/explain"]:
            parameter["example"] = bodies["/explain"][parameter["name"]]
    return document
