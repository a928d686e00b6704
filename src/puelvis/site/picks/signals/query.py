"""Prefers photos that match the shelf or the search: a topic's name, or free words."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from pydantic import Field

from puelvis.core.config import Config
from puelvis.core.errors import InputError, unknown_name
from puelvis.geometry.direction import cosines, learn_words
from puelvis.site.picks.request import Id
from puelvis.site.picks.stage import Signal

if TYPE_CHECKING:
    from puelvis.core.arrays import FloatArray
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

T = TypeVar("T")

_QUERIES_KEPT = 4096


class Query(Signal):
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


class _Recent(OrderedDict):
    """A cache that drops what was used longest ago. No lock is held while a value is made."""

    _lock = threading.Lock()

    def of(self, key: object, make: Callable[[], T]) -> T:
        found = make() if (found := self.get(key)) is None else found
        with self._lock:
            self[key] = found
            self.move_to_end(key)
            if len(self) > _QUERIES_KEPT:
                self.popitem(last=False)
        return found


_ENCODED_WORDS = _Recent()
"""It outlives a model, so that a server does not encode its searches again after each edit."""


class Queries:
    """Gives a query's subject and its threshold, in standard deviations."""

    weights: Path | None = None
    """A local file of the encoder's weights."""

    def __init__(self, model: SavedModel, index: Index) -> None:
        self._model, self._index, self._known = model, index, _Recent()
        self._names = {_plain(name): name for name in model.topics}

    def is_ready(self, query: str) -> bool:
        """Whether `prepare` would return or refuse without encoding any words."""
        from puelvis.encoders.words import knows_words

        key, encoder = _plain(query), self._model.encoder
        is_known = not key or key in self._names or (encoder, key) in _ENCODED_WORDS
        return is_known or not knows_words(encoder)

    def prepare(self, query: str) -> tuple[FloatArray, float]:
        """New words take a fraction of a second, during which other queries are not held up."""
        return self._known.of(query, lambda: self._learnt(query))

    def _learnt(self, query: str) -> tuple[FloatArray, float]:
        from puelvis.encoders.words import encode_kind, knows_words

        model, projection, key = self._model, self._model.projection, _plain(query)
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


def _plain(query: str) -> str:
    return " ".join(query.casefold().split())
