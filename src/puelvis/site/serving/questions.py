"""What a request may hold. Its options are those that the model's stages declare.

Requests are read into plain dicts of what was given: an object for each pair costs more than its
picks.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, NotRequired

import typing_extensions
from pydantic import Base64Bytes, ConfigDict, Field, TypeAdapter, WithJsonSchema

from puelvis.core.config import Config
from puelvis.site.serving import limits

Id = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]


def _optional(kind: Any, description: str | None, *checks: Any, **rules: Any) -> Any:
    checked: Any = Annotated[(kind, Field(**rules), *checks)]
    return NotRequired[Annotated[checked | None, Field(description=description)]]


def _at_most(entries: int | None) -> dict[str, Any]:
    return {"max_length": entries, "fail_fast": True} if entries else {}


def _object(name: str, fields: Mapping[str, Any], extra: Any = "forbid") -> Any:
    make: Any = typing_extensions.TypedDict  # pydantic refuses the one of Python 3.11.
    kind = make(name, dict(fields))
    kind.__pydantic_config__ = ConfigDict(
        extra=extra, coerce_numbers_to_str=True, allow_inf_nan=False
    )
    return kind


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
_UPLOADS = {
    "vectors": _optional(
        list[Annotated[list[float], Field(fail_fast=True)]],
        "The user's own photos, already encoded.",
        **_OWN,
    ),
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


class Questions(NamedTuple):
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
def questions_of(declared: type[Config]) -> Questions:
    """`declared` is `Picking`, with the options of any signals from the site's own code."""
    most = {
        name: described.get("max_items", limits.MAX_LISTED)
        for name, described in declared.model_json_schema()["properties"].items()
        if any(kind.get("type") == "array" for kind in described.get("anyOf", [described]))
    }
    options = {
        name: _optional(f.annotation, f.description, *f.metadata, **_at_most(most.get(name)))
        for name, f in declared.model_fields.items()
    }
    pair = _PAIR | _K | options
    pairs = _list(
        _object("Pair", pair),
        limits.MAX_PAIRS,
        "A pair's own user, k and options take the place of the batch's.",
    )
    return Questions(
        options=frozenset(options),
        lists=frozenset(most),
        names=frozenset(pair | _LOG),
        query=TypeAdapter(_object("Query", pair | _LOG)),
        question=TypeAdapter(_object("Question", pair | _LOG | _UPLOADS)),
        batch=TypeAdapter(_object("Batch", {"pairs": pairs} | _USER | _K | options | _LOG)),
    )
