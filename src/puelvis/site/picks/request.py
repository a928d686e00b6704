"""What a caller asks for, checked: the pairs, and the options that hold for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Number
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BeforeValidator, ValidationError

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.core.config import Config
from puelvis.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from puelvis.site.picks.index import Index

T = TypeVar("T")

MAX_HISTORY = 1024
"""The most photos of one user that a request reads, which bounds its cost."""


def as_id(value: object) -> object:
    """Accept a number as an id."""
    if isinstance(value, Number) and not isinstance(value, bool):
        from puelvis.io.ids import as_text

        return as_text(value)
    return value


def as_ids(values: object) -> object:
    """Accept a single id in place of a list."""
    if isinstance(values, str | Number | Mapping):
        return [as_id(values)]
    return list(map(as_id, values)) if isinstance(values, Iterable) else values


Id = Annotated[str, BeforeValidator(as_id)]
AS_IDS = BeforeValidator(as_ids)


class Pairs(NamedTuple):
    """Users and items by their numbers. An unknown one is -1."""

    users: IntArray
    items: IntArray
    positions: IntArray
    """Each pair's position in the call."""
    user_names: Sequence[object]
    """The users of the whole call as the caller spelt them, by position."""

    def take(self, rows: IntArray) -> Pairs:
        return Pairs(self.users[rows], self.items[rows], self.positions[rows], self.user_names)


class GivenPhotos(NamedTuple):
    """Photos of the user's that came with the request."""

    encoded: FloatArray
    embeddings: FloatArray


class Request:
    """The checked options of a call, or of one of its pairs."""

    def __init__(
        self,
        index: Index,
        declared: type[Config],
        k: int,
        options: Mapping[str, Any],
        given: GivenPhotos | None = None,
    ) -> None:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k is {k}. It must be a whole number, 1 or more.")
        self.index: Index = index
        self.k: int = k
        self.given: GivenPhotos | None = given
        self.options: Any = _validate(declared, options)
        fields = declared.model_fields if options else {}
        self.names: frozenset[str] = frozenset(
            [name for name in options if getattr(self.options, name) != fields[name].default]
        )
        """The options that differ from their defaults."""
        self.page: dict[Any, Any] = {}
        """Shared by all requests of one call, for stages that look across its pairs."""
        self._cache: dict[Any, Any] = {}
        self._asked: Mapping[str, Any] = options

    def with_options(self, own: Mapping[str, Any]) -> Request:
        """Return the request of a pair that has options of its own."""
        if not isinstance(own, Mapping):
            raise InputError(f"A pair's own options must be a dictionary, not {own!r:.80}.")
        if not (own := {name: value for name, value in own.items() if value is not None}):
            return self
        k = own.pop("k", self.k)
        request = Request(self.index, type(self.options), k, {**self._asked, **own}, self.given)
        request.page = self.page
        return request

    def cached(self, key: object, work: Callable[[], T]) -> T:
        """Do some work once for all the batches of this request."""
        if key not in self._cache:
            self._cache[key] = work()
        return self._cache[key]

    def photos(self, option: str) -> IntArray:
        """Return the numbers of an option's photos, without unknown ones, which may be deleted."""

        def numbers() -> IntArray:
            found = dict.fromkeys(map(self.index.photo_number, getattr(self.options, option)))
            return np.array([number for number in found if number >= 0], int)

        return self.cached(option, numbers)

    @property
    def liked(self) -> IntArray:
        """The liked photos that count: the latest of those that the site shows."""
        if "liked" not in self.names:
            return _NO_PHOTOS
        return self.index.only_shown(self.photos("liked"))[-MAX_HISTORY:]


_NO_PHOTOS = np.empty(0, np.int64)
_DEFAULTS: dict[type[Config], Config] = {}


def _validate(declared: type[Config], options: Mapping[str, Any]) -> Config:
    """Check the options. One that is None keeps its default."""
    if not options:
        return _DEFAULTS.get(declared) or _DEFAULTS.setdefault(declared, declared())
    for name in options.keys() - declared.model_fields.keys():
        raise unknown_name("keyword", name, declared.model_fields)
    try:
        return declared(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[-1]
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "It must")
        fault = f"{problem['loc'][0]} is {problem['input']!r:.80}"
        raise InputError(f"{fault}. {cause.rstrip('.')}.") from error
