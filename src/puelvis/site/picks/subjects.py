"""What photos show, and the two signals that ask for a subject: a history and a query."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.core.config import Config
from puelvis.core.errors import InputError, unknown_name
from puelvis.geometry.direction import cosines, learn_words
from puelvis.geometry.projection import unit
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, Id, Request
from puelvis.site.picks.stage import STANDS_OUT, Signal

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

_SAMPLE_SIZE, _MAX_PHOTOS_FITTED, _MAX_AUTHORS_PER_ITEM = 4096, 16_384, 64
_EXPANSION_SAMPLE, _EXPANSION_SHARE = 2048, 0.04
_MIN_AXIS_WEIGHT = 0.15
"""The weight of an axis along which items do not differ, where the best axis has 1."""


class Subjects:
    """The content axes, weighted by how far different authors' photos of one item agree on them."""

    def __init__(self, index: Index, spreads: FloatArray | None) -> None:
        shown = index.only_shown(np.argsort(index.column("key")))
        shown = shown if len(shown) else np.zeros(1, int)
        self.sample = index.content(shown[:_SAMPLE_SIZE])
        """The content of a stable sample of the catalogue."""
        photos = _one_photo_per_author(index, shown)
        agreement, axes = np.linalg.eigh(
            _agreement(unit(index.content(photos)), index.item[photos])
        )
        axes *= np.sqrt(agreement.clip(0) / max(agreement[-1], 1e-9) + _MIN_AXIS_WEIGHT)
        # Whitening is partly undone, since a kind of photo shows most in the wide directions.
        self.axes = (axes if spreads is None else spreads[:, None] ** 0.25 * axes).astype(
            np.float32
        )
        self._sampled = self.of(self.sample[:_EXPANSION_SAMPLE])
        self._mean = self._sampled.mean(0)
        centred = self._sampled - self._mean
        self._covariance = centred.T @ centred / len(centred)
        self._lengths = np.zeros(len(index.item), np.float32)
        """Of each photo's content along the axes; 0 until it is first a candidate."""

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def expand(self, subject: FloatArray) -> FloatArray:
        """Add the catalogue's best matches to a subject, which steadies one of few examples."""
        count = max(int(_EXPANSION_SHARE * len(self._sampled)), 1)
        best = np.argpartition(self._sampled @ subject, -count)[-count:]
        return unit(subject) + unit(self._sampled[best].sum(0))

    def similarity(self, candidates: Candidates, subject: FloatArray) -> FloatArray:
        """Compare each candidate with a subject, in standard deviations of the catalogue."""
        lengths = self._lengths.take(candidates.photos)
        if not lengths.all():
            is_new = lengths == 0
            found = np.linalg.norm(candidates.content[is_new] @ self.axes, axis=1) + 1e-12
            lengths[is_new] = self._lengths[candidates.photos[is_new]] = found
        subject = subject / np.sqrt(max(subject @ self._covariance @ subject, 1e-12))
        return candidates.content @ (self.axes @ subject) / lengths - self._mean @ subject


def _one_photo_per_author(index: Index, shown: IntArray) -> IntArray:
    """Choose one photo of each author of some items, since one visit's photos agree on anything."""
    reviews = index.item[shown] * len(index.users) + index.author[shown]
    photos = shown[np.sort(np.unique(reviews, return_index=True)[1])]
    items, firsts, item = np.unique(index.item[photos], return_index=True, return_inverse=True)
    by_item = Groups.by(firsts.argsort().argsort()[item], photos, len(items))
    return by_item.values[by_item.positions < _MAX_AUTHORS_PER_ITEM][:_MAX_PHOTOS_FITTED]


def _agreement(content: FloatArray, item: IntArray) -> FloatArray:
    """Return the covariance between different photos of one item. The photos come item by item."""
    starts = np.flatnonzero(np.diff(item, prepend=-1))
    sizes = np.diff(starts, append=len(item))
    sums, weights = np.add.reduceat(content, starts), 1 / np.maximum(sizes - 1, 1)
    own = (content * weights.repeat(sizes)[:, None]).T @ content
    return ((sums * weights[:, None]).T @ sums - own) / len(content)


_CACHED_ITEMS, _MAX_PHOTOS_PER_ITEM = 2**16, 512
_CLEARLY_ALIKE = 1.75


class Visit(Config):
    """An item with a weight, such as 1 for a view and 3 for a booking."""

    item: Id
    weight: float = Field(1, ge=0, le=1e9)


class History(Signal):
    """Prefers photos that show what the visitor viewed, saved, booked or liked."""

    name = "history"
    words = ("like places they have looked at", "like what they liked")
    weight: float = 44.0
    liked_weight: float = 2.0
    """How many visits a liked photo counts as."""
    doubt: float = 3.0
    """A pseudo-count of visits, which shrinks the weight of a short history."""
    threshold: float = 1.5
    """The similarity from which a photo gains, in standard deviations, for a single visit."""
    beside_query: float = 0.25
    """The factor on the weight during a search, which says more surely what they want."""

    class Options(Config):
        history: Annotated[list[str | Visit], AS_IDS] = Field(
            [],
            description="Items that the visitor viewed, saved or booked.",
            json_schema_extra={"max_items": 1000},
        )

    def load(self, index: Index) -> bool:
        @lru_cache(_CACHED_ITEMS)
        def subject(item: int) -> FloatArray:
            photos = index.only_shown(index.by_item[item])
            photos = photos[:: len(photos) // _MAX_PHOTOS_PER_ITEM + 1]
            return unit(index.subjects.of(index.content(photos)).sum(0))

        self._subject = subject
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return "history" in options or ("liked" in options and self.liked_weight > 0)

    def score(self, candidates: Candidates) -> None:
        request, subjects = candidates.request, candidates.index.subjects
        if request.options.personal == 0:
            return
        common, visits, has_items = request.cached(self, lambda: self._mean_subject(request))
        if visits:
            strength = float(
                self.weight * (common @ common) * (visits / (visits + self.doubt)) ** 2
            )
            strength *= self.beside_query if "query" in request.names else 1
            threshold = self.threshold / min(visits, self.doubt)
            subject = request.cached(subjects, lambda: subjects.expand(common))
            alike = subjects.similarity(candidates, subject)
            above = np.maximum(alike - threshold, 0)
            candidates.score = candidates.score + above * (strength * candidates.spread)
            is_reason = (alike > _CLEARLY_ALIKE) & (above * strength > STANDS_OUT)
            candidates.say(self, is_reason, 0 if has_items else 1)
            candidates.is_personal = np.ones(len(above), bool)

    def _mean_subject(self, request: Request) -> tuple[FloatArray, float, bool]:
        """Return the mean subject, the effective number of visits, and whether any is an item."""
        index, weight_of = request.index, dict[int, float]()
        for visit in request.options.history[-MAX_HISTORY:]:
            item, weight = (visit, 1) if isinstance(visit, str) else (visit.item, visit.weight)
            if weight and (number := index.item_number(item)) >= 0:
                weight_of[number] = weight_of.get(number, 0) + weight
        subjects, weights = [*map(self._subject, weight_of)], [*weight_of.values()]
        if self.liked_weight and len(liked := request.liked):
            subjects += [*index.subjects.of(index.content(liked))]
            weights += [self.liked_weight] * len(liked)
        if not weights:
            return np.empty(0), 0, False
        shares = np.array(weights) / sum(weights)
        common = shares.astype(np.float32) @ np.array(subjects)
        # However large its weight, one item is one piece of evidence.
        visits = min(float(1 / (shares @ shares)), sum(weights))
        return common, visits + max(self.liked_weight - 1, 0) * len(request.liked), bool(weight_of)


T = TypeVar("T")

_CACHED_QUERIES = 4096


class Query(Signal):
    """Prefers photos that match the shelf or the search: a topic's name, or free words."""

    name = "query"
    words = ("matches the search",)
    weight: float = 10.0
    slack: float = 0.25
    """In standard deviations: how far below a topic's threshold a photo starts to gain."""

    class Options(Config):
        query: Id = Field(
            "",
            max_length=200,
            description="The shelf or the search: a topic's name, or with siglip any words.",
        )

    def load(self, index: Index) -> bool:
        self.queries = Queries(self.model, index)
        return True

    def score(self, candidates: Candidates) -> None:
        if not (query := candidates.options.query.strip()):
            return
        subject, threshold = self.queries.prepare(query)
        above = candidates.index.subjects.similarity(candidates, subject).astype(float) - threshold
        # Further below, nothing is added, so a place without a match keeps its usual cover.
        part = np.maximum(above + self.slack, 0) * (self.weight * candidates.spread)
        candidates.score = candidates.score + part
        candidates.columns["match"] = (1 + np.tanh(above / 2)) / 2
        candidates.say(self, above > 0)


class _LruCache(OrderedDict):
    """A cache that drops what was used longest ago. No lock is held while a value is made."""

    _lock = threading.Lock()

    def of(self, key: object, make: Callable[[], T]) -> T:
        found = make() if (found := self.get(key)) is None else found
        with self._lock:
            self[key] = found
            self.move_to_end(key)
            if len(self) > _CACHED_QUERIES:
                self.popitem(last=False)
        return found


_ENCODED_WORDS = _LruCache()
"""It outlives a model, so that a server does not encode its searches again after each edit."""


class Queries:
    """Gives a query's subject and its threshold, in standard deviations."""

    weights: Path | None = None
    """A local file of the encoder's weights."""

    def __init__(self, model: SavedModel, index: Index) -> None:
        self._model, self._index, self._known = model, index, _LruCache()
        self._names = {_normalise(name): name for name in model.topics}

    def is_ready(self, query: str) -> bool:
        """Whether `prepare` would return or refuse without encoding any words."""
        from puelvis.encoders.words import knows_words

        key, encoder = _normalise(query), self._model.encoder
        is_known = not key or key in self._names or (encoder, key) in _ENCODED_WORDS
        return is_known or not knows_words(encoder)

    def prepare(self, query: str) -> tuple[FloatArray, float]:
        """New words take a fraction of a second, during which other queries are not held up."""
        return self._known.of(query, lambda: self._compute(query))

    def _compute(self, query: str) -> tuple[FloatArray, float]:
        from puelvis.encoders.words import encode_kind, knows_words

        model, projection, key = self._model, self._model.projection, _normalise(query)
        subjects = self._index.subjects
        if projection and key in self._names:
            stored, threshold = model.topics.get(query) or model.topics[self._names[key]]
            plain = projection.from_encoder(np.array(stored))
            subject = plain / projection.spreads @ subjects.axes
        elif projection and knows_words(model.encoder):
            words = _ENCODED_WORDS.of(
                (model.encoder, key), lambda: encode_kind(model.encoder, [key], self.weights)
            )
            encoders, threshold = learn_words(projection, words, subjects.sample)
            plain = projection.from_encoder(encoders)
            subject = np.linalg.solve(subjects.axes, plain)
        elif model.topics:
            raise unknown_name("topic", query, model.topics)
        else:
            raise InputError(
                f"The model has no topic {query!r}. Teach it with `puelvis topic`. Free words need "
                "photos that were embedded with --encoder siglip."
            )
        found = cosines(subjects.sample, plain)
        return subject.astype(np.float32), float((threshold - found.mean()) / (found.std() + 1e-9))


def _normalise(query: str) -> str:
    return " ".join(query.casefold().split())
