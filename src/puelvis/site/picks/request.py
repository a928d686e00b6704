"""What the stages pass along: a checked request, and the candidates for its pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Number
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError, unknown_name
from puelvis.core.settings import Config
from puelvis.io.ids import as_text
from puelvis.site.picks.index import Index

if TYPE_CHECKING:
    from puelvis.site.picks.filters import OwnPhotos
    from puelvis.site.picks.query import PreparedQuery
    from puelvis.site.picks.stage import Reason

T = TypeVar("T")

MAX_HISTORY = 1024
"""The most photos of one user that a request reads, which bounds its cost."""
_NO_PHOTOS = np.empty(0, np.int64)
_LEAD = 0.01


def as_id(value: object) -> object:
    """Accept a number as an id."""
    return as_text(value) if isinstance(value, Number) and not isinstance(value, bool) else value


def as_ids(values: object) -> object:
    """Accept a single id in place of a list."""
    if isinstance(values, str | Number | Mapping):
        return [as_id(values)]
    return list(map(as_id, values)) if isinstance(values, Iterable) else values


Id = Annotated[str, BeforeValidator(as_id)]
AS_IDS = BeforeValidator(as_ids)
Share = Annotated[float, Field(ge=0, le=1)]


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
        changed = [name for name in options if getattr(self.options, name) != fields[name].default]
        self.names: frozenset[str] = frozenset(changed)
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


def _validate(declared: type[Config], options: Mapping[str, Any]) -> Config:
    """Check the options. One that is None keeps its default."""
    for name in options.keys() - declared.model_fields.keys():
        raise unknown_name("keyword", name, declared.model_fields)
    try:
        return declared(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[-1]
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "It must")
        fault = f"{problem['loc'][0]} is {problem['input']!r:.80}"
        raise InputError(f"{fault}. {cause.rstrip('.')}.") from error


class Candidates:
    """The photos of each pair's item, as columns of the shape (lists, photos).

    A list is one pair of a user and an item. Shorter lists are padded. A photo is its row in the
    catalogue, and a cell is a flat index into these columns.
    """

    spread: FloatArray | float = 1.0
    """The unit of the score in each list, by which a stage scales what it adds."""
    is_last: BoolArray | None = None
    """The candidates that are shown only when nothing else is left."""
    query: PreparedQuery | None = None
    is_match: BoolArray | None = None
    """With a query, the candidates that match it."""
    is_personal: BoolArray
    """For each list, whether anything about its user went into the order."""
    own: OwnPhotos
    nearest_own: tuple[IntArray, FloatArray]
    """For each pick, the most similar of the `own` photos of its user, and the similarity."""
    cells: IntArray
    """The cells of the picks, in the shape (lists, k)."""
    is_pick: BoolArray
    """False where a list has run out."""

    def __init__(self, index: Index, request: Request, pairs: Pairs, prior: FloatArray) -> None:
        self.index, self.request, self.options, self.pairs = index, request, request.options, pairs
        sizes = index.by_item.sizes.take(pairs.items)
        columns = np.arange(max(sizes.tolist()))
        self.is_real = columns < sizes[:, None]
        self.photos = index.by_item.offsets.take(pairs.items)[:, None] + columns * self.is_real
        self.groups = index.groups.take(self.photos, axis=1)
        """Shape (3, lists, photos): each one's author, cluster and group of near-duplicates."""
        self.is_by_others = self.is_real & (self.groups[0] != pairs.users[:, None])
        self.score = prior.take(self.photos)
        self.is_shown = self.is_wanted = self.is_allowed = self.is_real
        """Three masks, each within the last: not hidden; not excluded; passes every filter."""
        self.is_forced: BoolArray | None = None
        """Candidates that a reranker lets in although they are not allowed."""
        self.claims: list[tuple[Reason, BoolArray]] = []
        """Reasons, each with the candidates of which it is true."""
        self.reasons: list[tuple[int, Reason]] = []
        """Reasons of single picks, each with the pick's flat index in `cells`."""
        self.picks: dict[str, np.ndarray] = {}
        """The picks' columns, each of the shape (lists, k)."""
        self.columns: dict[str, np.ndarray] = {}
        """Further columns of the candidates, which their picks take over."""

    def column(self, name: str) -> np.ndarray:
        """Return a column of the catalogue, for each candidate."""
        return self.index.column(name).take(self.photos)

    @cached_property
    def user_ids(self) -> list[str]:
        """Each list's user, also where the catalogue has no photo of theirs."""
        pairs = self.pairs
        users = zip(pairs.users.tolist(), pairs.positions.tolist(), strict=True)
        return [self.index.user_id(number, pairs.user_names[at]) for number, at in users]

    @cached_property
    def content(self) -> FloatArray:
        """What each candidate shows, in the shape (lists, photos, width)."""
        return self.index.content(self.photos)

    @property
    def open_scores(self) -> FloatArray:
        """The scores, with -inf for whatever cannot be picked."""
        is_open = self.is_allowed if self.is_forced is None else self.is_allowed | self.is_forced
        return np.where(is_open, self.score, -np.inf)

    @property
    def contenders(self) -> BoolArray:
        """The best of each list, and the candidates that a reranker may put in its place.

        A pin is never replaced, a photo that comes last never moves up, and a photo that matches
        the query gives way only to another match.
        """
        scores = self.open_scores
        best, is_open = (np.arange(len(scores)), scores.argmax(1)), scores > -np.inf
        if self.is_last is not None:
            is_open &= ~self.is_last
        if self.is_forced is not None:
            is_open &= ~self.is_forced.any(1, keepdims=True)
        if self.is_match is not None:
            is_open &= self.is_match | ~self.is_match[best][:, None]
        is_open[best] = True
        return is_open

    def force(self, chosen: BoolArray) -> None:
        self.is_forced = chosen if self.is_forced is None else self.is_forced | chosen

    def put_first(self, columns: IntArray) -> None:
        """Raise one candidate of each list to the top."""
        scores = self.open_scores
        is_raised = np.zeros(scores.shape, bool)
        is_raised[np.arange(len(columns)), columns] = columns != scores.argmax(1)
        top = scores.max(1, keepdims=True) + _LEAD * self.spread
        self.score = np.where(is_raised, top, self.score)
