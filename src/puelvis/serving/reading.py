"""Reads a request's query and body, at a cost that its limits bound.

FastAPI's own reading costs more than a pick does, and parses a body before anything can refuse it.
"""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from puelvis.core.errors import InputError
from puelvis.serving import limits, schemas

Body = TypeVar("Body", bound=BaseModel)

_LISTS = ("exclude", "among", "liked")
_QUERY = frozenset(schemas.Query.model_fields)
_MAX_NAMED = 5


def read_query(request: Request) -> tuple[schemas.Query, list[str]]:
    """Return the query of GET /explain, and warnings."""
    given: dict[str, Any] = {}
    unknown = []
    for name, value in _parameters(request):
        if name in _LISTS:
            given.setdefault(name, []).append(value)
        elif name in _QUERY:
            given[name] = value
        else:
            unknown.append(name)
    warnings = _ignored(unknown, _QUERY)
    try:
        return schemas.Query.model_validate(given), warnings
    except ValidationError as error:
        raise InputError(" ".join([_explained(error, "query"), *warnings])) from error


def unknown_parameters(request: Request, known: Collection[str] = ()) -> list[str]:
    return _ignored([name for name, _ in _parameters(request) if name not in known], known)


async def read_body(request: Request, schema: type[Body]) -> Body:
    body = await request.body()
    if len(body) > limits.SMALL_BYTES:
        await request.scope["visit"].take_turn()
        _check_size(body)
    try:
        return schema.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(_explained(error, "body")) from error


def _check_size(body: bytes) -> None:
    """Count roughly what parsing would build, which is far quicker than building it."""
    if sum(map(body.count, b",[{")) > limits.MAX_VALUES:
        raise InputError(f"The body may hold {limits.MAX_VALUES:,} values at most.")
    if body.translate(None, b" \t\r\n").count(b'":') > limits.MAX_KEYS:
        raise InputError(f"The body may hold {limits.MAX_KEYS:,} keys at most.")


def in_words(problems: Collection[Any], *place: str) -> str:
    """Say what pydantic found, without echoing what was sent."""
    return "; ".join(
        f"{'.'.join(str(part)[:50] for part in (*place, *problem['loc']))}: {problem['msg']}"
        for problem in list(problems)[:3]
    )


def _explained(error: ValidationError, place: str) -> str:
    return in_words(error.errors(include_input=False, include_url=False), place) + "."


def _parameters(request: Request) -> list[tuple[str, str]]:
    query = request.scope["query_string"]
    return parse_qsl(query.decode(errors="replace"), keep_blank_values=True) if query else []


def _ignored(unknown: list[str], known: Collection[str]) -> list[str]:
    return [
        f"Ignored the unknown parameter {name[:50]!r}."
        + "".join(f" Did you mean {near!r}?" for near in get_close_matches(name[:50], known, 1))
        for name in list(dict.fromkeys(unknown))[:_MAX_NAMED]
    ]
