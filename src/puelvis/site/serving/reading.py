"""What a request may hold, and how its query and body are read.

FastAPI's own reading costs more than a pick does, and parses a body before its size can be
checked. So pydantic validates into plain dictionaries here, which hold only what was given.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, NotRequired

import typing_extensions
from fastapi.routing import APIRoute
from pydantic import Base64Bytes, ConfigDict, Field, TypeAdapter, ValidationError, WithJsonSchema
from pydantic.config import with_config
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.routing import request_response

from puelvis.core.errors import InputError, did_you_mean
from puelvis.core.settings import Config
from puelvis.site.serving import limits
from puelvis.site.serving.admission import while_connected

_MAX_NAMED = 5
_BYTES_A_VALUE = 40
_NAMES_A_TYPE = re.compile(r"[A-Z]|.*\[|str$").match
"""In an error's location, pydantic also names the member of a union that it tried."""

Id = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]


def _optional(kind: Any, description: str | None, *checks: Any, **rules: Any) -> Any:
    checked: Any = Annotated[(kind, Field(**rules), *checks)]
    return NotRequired[Annotated[checked | None, Field(description=description)]]


def _at_most(entries: int | None) -> dict[str, Any]:
    return {"max_length": entries, "fail_fast": True} if entries else {}


def _object(name: str, fields: Mapping[str, Any], extra: Any = "forbid") -> Any:
    make: Any = typing_extensions.TypedDict  # pydantic refuses the one of Python 3.11.
    kind = make(name, dict(fields))
    config = ConfigDict(extra=extra, coerce_numbers_to_str=True, allow_inf_nan=False)
    return with_config(config)(kind)


def _list(kind: Any, most: int, description: str | None = None) -> Any:
    return Annotated[list[kind], Field(description=description, **_at_most(most))]


_K = {"k": _optional(int, "How many photos to return. 3 by default.", ge=1, le=limits.MAX_K)}
_USER = {"user": _optional(Id, "An unknown or missing user gets the visitor's order.")}
_PAIR = {
    **_USER,
    "item": Id,
    "position": _optional(int, "The card's place on its page, for the log.", ge=0, le=10**6),
}
_LOG = {"log": _optional(bool, "False for a preview, which gets no impression and is not logged.")}
_OWN = _at_most(limits.MAX_OWN_PHOTOS)
_Vector = Annotated[list[float], Field(fail_fast=True)]
_UPLOADS = {
    "vectors": _optional(list[_Vector], "The user's own photos, already encoded.", **_OWN),
    "encoder": _optional(str, "Their encoder, to have it checked."),
    "images": _optional(
        list[Base64Bytes], "The user's own photos, in base64. Never URLs.", min_length=1, **_OWN
    ),
}
_PICTURE = {
    "w": _optional(int, "Alone, the most pixels across. With `h`, an exact crop.", ge=1, le=10**9),
    "h": _optional(int, "Alone, the most pixels down.", ge=1, le=10**9),
    "aspect": _optional(str, "Crop to this shape, such as 16:9, unless `w` and `h` give one."),
    "signature": _optional(str, "Part of each `url`, where the server has a token."),
}
_Event = _object("Event", {"impression": Id, "event": str}, extra="ignore")

EVENTS: TypeAdapter[Any] = TypeAdapter(_Event | _list(_Event, limits.MAX_EVENTS))
PICTURE: TypeAdapter[Any] = TypeAdapter(_object("Picture", _PICTURE, extra="ignore"))


class RequestSchemas(NamedTuple):
    """What the routes for picks take. The options are those that the model's stages declare."""

    options: frozenset[str]
    lists: frozenset[str]
    """Those of the options that are lists."""
    names: frozenset[str]
    """All that a query may hold."""
    query: TypeAdapter[Any]
    question: TypeAdapter[Any]
    """A query as a body, which may also bring photos."""
    batch: TypeAdapter[Any]


@cache
def request_schemas(declared: type[Config]) -> RequestSchemas:
    """`declared` is `Picking`, with the options of any signals from the site's own code."""
    most = {
        name: limits.MAX_LISTED_IN.get(name, limits.MAX_LISTED)
        for name, described in declared.model_json_schema()["properties"].items()
        if any(kind.get("type") == "array" for kind in described.get("anyOf", [described]))
    }
    options = {
        name: _optional(f.annotation, f.description, *f.metadata, **_at_most(most.get(name)))
        for name, f in declared.model_fields.items()
    }
    pair = _PAIR | _K | options | _LOG
    about_pairs = "A pair's own user, k, log and options take the place of the batch's."
    pairs = _list(_object("Pair", pair), limits.MAX_PAIRS, about_pairs)
    return RequestSchemas(
        options=frozenset(options),
        lists=frozenset(most),
        names=frozenset(pair),
        query=TypeAdapter(_object("Query", pair)),
        question=TypeAdapter(_object("Question", pair | _UPLOADS)),
        batch=TypeAdapter(_object("Batch", {"pairs": pairs} | _USER | _K | options | _LOG)),
    )


class PlainRoute(APIRoute):
    """A route whose function takes the request and reads it itself."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.app = request_response(self.endpoint)


def read_query(request: Request, schemas: RequestSchemas) -> tuple[dict[str, Any], list[str]]:
    """Return the query of GET /explain, and warnings."""
    given: dict[str, Any] = {}
    unknown = []
    for name, value in request.query_params.multi_items():
        if name in schemas.lists:
            given.setdefault(name, []).append(value)
        elif name in schemas.names:
            given[name] = value
        else:
            unknown.append(name)
    warnings = _ignored(unknown, schemas.names) if unknown else []
    try:
        return schemas.query.validate_python(given), warnings
    except ValidationError as error:
        raise InputError(" ".join([describe_errors(error.errors()), *warnings])) from error


def read_picture_query(request: Request) -> dict[str, Any]:
    """A template adds "?w=" to a photo's URL, whether or not an aspect gave it a query before."""
    query = request.scope["query_string"].decode(errors="replace").replace("?", "&")
    try:
        return PICTURE.validate_python({n: text for n, text in QueryParams(query).items() if text})
    except ValidationError as error:
        raise InputError(describe_errors(error.errors())) from error


def unknown_in_query(request: Request, known: Collection[str] = ()) -> list[str]:
    return _ignored([name for name in request.query_params if name not in known], known)


async def read_body(request: Request, schema: TypeAdapter[Any], known: Collection[str] = ()) -> Any:
    """`known` are the names to suggest for a misspelt one."""
    body, budget = await request.body(), request.scope["budget"]
    if len(body) > limits.HUGE_BYTES:
        await while_connected(request, budget.admit_huge())
        _check_size(body)
    elif len(body) > limits.SMALL_BYTES:
        budget.hold(_BYTES_A_VALUE * _count_values(body))
        budget.check()
    try:
        return schema.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(describe_errors(error.errors(), known)) from error


def _count_values(body: bytes) -> int:
    """Count roughly what parsing would build, which is far quicker than building it."""
    return sum(map(body.count, b",[{"))


def _check_size(body: bytes) -> None:
    if _count_values(body) > limits.MAX_VALUES:
        raise InputError(f"The body may hold {limits.MAX_VALUES:,} values at most.")
    if body.translate(None, b" \t\r\n").count(b'":') > limits.MAX_KEYS:
        raise InputError(f"The body may hold {limits.MAX_KEYS:,} keys at most.")


def describe_errors(errors: Sequence[Any], known: Collection[str] = ()) -> str:
    """Give pydantic's first few messages, each after its field, without echoing the input."""
    # A union fails once for each of its members. The one that got furthest was meant.
    depth, sentences = max(len(error["loc"]) for error in errors), []
    for error in [error for error in errors if len(error["loc"]) == depth][:3]:
        parts, hint = [str(part)[:50] for part in error["loc"]], ""
        place = [part for part in parts if not _NAMES_A_TYPE(part)]
        if error["type"] == "extra_forbidden":
            place, hint = parts, did_you_mean(parts[-1], known)
        sentences.append(f"{'.'.join(place) or 'body'}: {error['msg'].rstrip('.')}.{hint}")
    return " ".join(sentences)


def _ignored(unknown: list[str], known: Collection[str]) -> list[str]:
    return [
        f"Ignored the unknown parameter {name[:50]!r}.{did_you_mean(name[:50], known)}"
        for name in list(dict.fromkeys(unknown))[:_MAX_NAMED]
    ]
