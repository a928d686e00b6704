"""Makes the OpenAPI document true of what FastAPI does not see: our reading and middleware."""

from itertools import filterfalse
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from puelvis.site.serving import schemas
from puelvis.site.serving.middleware import is_open

_REFUSALS = {
    401: "The token, or a photo's signature, is missing or wrong.",
    404: "The model has no such item, user or photo.",
    413: "The body is too large.",
    422: "Anything else that is wrong with the request.",
    503: "Too many large requests are waiting, or an encoder's weights are missing. Try again.",
}
_TOO_LONG = {"description": "The URL and headers are over 64 kB.", "content": {"text/plain": {}}}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": schemas.Problem.model_json_schema()}}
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
    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": described}}}
    }


def document(app: FastAPI, *, has_token: bool) -> dict[str, Any]:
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
