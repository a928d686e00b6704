"""Makes the OpenAPI document true of what FastAPI does not see: our reading, and the guard."""

from itertools import filterfalse
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from puelvis.serving import schemas
from puelvis.serving.guard import is_open

_REFERENCE = "#/components/schemas/{model}"
_REFUSALS = {
    401: "The token, or a photo's signature, is missing or wrong.",
    404: "The model has no such item, user or photo.",
    413: "The body is too large.",
    422: "Anything else that is wrong with the request.",
    503: "Too many large requests are waiting. Try again.",
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = _json(schemas.Problem)
    return {status: {"description": _REFUSALS[status], **content} for status in statuses}


def takes_query(schema: type[BaseModel]) -> dict[str, Any]:
    described = schema.model_json_schema()
    parameters = []
    for name, field in described["properties"].items():
        kind = field.get("anyOf", [field])[0]  # A query cannot spell null.
        if kind["type"] == "array":
            kind = {"type": "array", "items": {"type": "string"}}  # The URL's length bounds it.
        elif isinstance(kind["type"], list):
            kind = {"type": "string"}
        is_required = name in described["required"]
        about = {"required": is_required, "description": field.get("description", "")}
        parameters.append({"name": name, "in": "query", "schema": kind, **about})
    too_long = {"description": "The URL is over 64 kB: use POST.", "content": {"text/plain": {}}}
    return {"parameters": parameters, "responses": {"400": too_long}}


def takes_body(schema: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"required": True, **_json(schema)}}


def _json(schema: type[BaseModel]) -> dict[str, Any]:
    reference = {"$ref": _REFERENCE.format(model=schema.__name__)}
    return {"content": {"application/json": {"schema": reference}}}


def document(app: FastAPI, *, has_token: bool) -> dict[str, Any]:
    spec = app.openapi()
    spec["servers"] = [{"url": "."}]
    named = (schemas.Question, schemas.Batch, schemas.Problem)
    _, found = models_json_schema([(s, "validation") for s in named], ref_template=_REFERENCE)
    spec["components"]["schemas"] |= found["$defs"]
    if has_token:
        spec["components"]["securitySchemes"] = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
        for path in filterfalse(is_open, spec["paths"]):
            for operation in spec["paths"][path].values():
                operation["security"] = [{"HTTPBearer": []}]
    return spec
