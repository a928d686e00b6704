"""Reads a request's query and body, at a cost that its limits bound, and words what is wrong.

FastAPI's own reading costs more than a pick does, and parses a body before anything can refuse it.
"""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any
from urllib.parse import parse_qsl

from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.requests import Request
from starlette.routing import request_response

from puelvis.core.errors import InputError
from puelvis.site.serving import limits
from puelvis.site.serving.admission import while_connected
from puelvis.site.serving.questions import PICTURE, Questions

_MAX_NAMED = 5
_BYTES_A_VALUE = 40
_WORDS = {
    "missing": "is missing",
    "greater_than_equal": "must be {ge} or more",
    "less_than_equal": "must be {le} or less",
    "too_long": "may hold {max_length} entries at most",
    "too_short": "may not be empty",
    "string_too_long": "may have {max_length} characters at most",
    "finite_number": "must be a number",
    "base64_decode": "must be in base64",
}
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "bytes": "text, in base64",
    "list": "a list",
    "dict": "an object, {...}",
    "model": "an object, {...}",
}


class PlainRoute(APIRoute):
    """A route whose function takes the request and reads it itself."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.app = request_response(self.endpoint)


def read_query(request: Request, questions: Questions) -> tuple[dict[str, Any], list[str]]:
    """Return the query of GET /explain, and warnings."""
    given: dict[str, Any] = {}
    unknown = []
    for name, value in _parameters(request):
        if name in questions.lists:
            given.setdefault(name, []).append(value)
        elif name in questions.names:
            given[name] = value
        else:
            unknown.append(name)
    warnings = _ignored(unknown, questions.names) if unknown else []
    try:
        return questions.query.validate_python(given), warnings
    except ValidationError as error:
        raise InputError(" ".join([_explained(error), *warnings])) from error


def read_picture_query(request: Request) -> dict[str, Any]:
    """A template adds "?w=" to a photo's URL, whether or not an aspect gave it a query before."""
    query = request.scope["query_string"].decode(errors="replace").replace("?", "&")
    try:
        return PICTURE.validate_python(dict(parse_qsl(query)))
    except ValidationError as error:
        raise InputError(_explained(error)) from error


def unknown_parameters(request: Request, known: Collection[str] = ()) -> list[str]:
    return _ignored([name for name, _ in _parameters(request) if name not in known], known)


async def read_body(request: Request, schema: TypeAdapter[Any], known: Collection[str] = ()) -> Any:
    """`known` are the names to suggest for a misspelt one."""
    body, budget = await request.body(), request.scope["budget"]
    if len(body) > limits.HUGE_BYTES:
        await while_connected(request, budget.admit_huge())
        _check_size(body)
    elif len(body) > limits.SMALL_BYTES:
        budget.hold(_BYTES_A_VALUE * _values(body))
        budget.check()
    try:
        return schema.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(_explained(error, known)) from error


def _values(body: bytes) -> int:
    """Count roughly what parsing would build, which is far quicker than building it."""
    return sum(map(body.count, b",[{"))


def _check_size(body: bytes) -> None:
    if _values(body) > limits.MAX_VALUES:
        raise InputError(f"The body may hold {limits.MAX_VALUES:,} values at most.")
    if body.translate(None, b" \t\r\n").count(b'":') > limits.MAX_KEYS:
        raise InputError(f"The body may hold {limits.MAX_KEYS:,} keys at most.")


def in_words(problems: Sequence[Any], known: Collection[str] = ()) -> str:
    """Say what pydantic found, as sentences that do not echo what was sent."""
    found = [(_place(problem), problem) for problem in problems[:20]]
    sentences: dict[str, str] = {}
    for place, problem in found:
        # A value of several possible kinds fails as each. The one that got furthest was meant.
        if not any(other[: len(place)] == place != other for other, _ in found):
            name = ".".join(place) or "The body"
            sentences.setdefault(name, _sentence(name, problem, known))
    return " ".join(list(sentences.values())[:3])


def _place(problem: Any) -> list[str]:
    """Leave out pydantic's names for kinds of values."""
    place = [str(part)[:50] for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return [*_place({"loc": place[:-1], "type": ""}), place[-1]]
    is_kind = re.compile(r"[A-Z].*|.*[\[(-].*|str|int|float|bool").fullmatch
    return [part for part in place if not is_kind(part)]


def _sentence(name: str, problem: Any, known: Collection[str]) -> str:
    kind, about = problem["type"], problem.get("ctx", {})
    if kind == "json_invalid":
        return f"Invalid JSON: {about['error']}."
    if kind == "extra_forbidden":
        return f"Unknown field {name!r}.{_hint(name.rpartition('.')[2], known)}"
    if kind == "value_error":
        return f"{name}: {str(about['error']).rstrip('.')}."
    if kind in _WORDS:
        return f"{name} {_WORDS[kind].format_map(about).replace('.0 ', ' ')}."
    if wanted := _KINDS.get(re.sub(r"_(type|parsing|from_float)$", "", kind)):
        return f"{name} must be {wanted}."
    return f"{name} {re.sub(r'^[A-Z][a-z]+ should', 'must', problem['msg'])}."


def _explained(error: ValidationError, known: Collection[str] = ()) -> str:
    return in_words(error.errors(include_input=False, include_url=False), known)


def _parameters(request: Request) -> list[tuple[str, str]]:
    query = request.scope["query_string"].decode(errors="replace")
    # parse_qsl would be a thirtieth of a pick's cost, so it gets only what needs decoding.
    if "%" in query or "+" in query:
        return parse_qsl(query, keep_blank_values=True)
    return [part.partition("=")[::2] for part in query.split("&") if part]


def _ignored(unknown: list[str], known: Collection[str]) -> list[str]:
    return [
        f"Ignored the unknown parameter {name[:50]!r}.{_hint(name[:50], known)}"
        for name in list(dict.fromkeys(unknown))[:_MAX_NAMED]
    ]


def _hint(name: str, known: Collection[str]) -> str:
    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1))
