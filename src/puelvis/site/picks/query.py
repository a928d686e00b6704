"""Prefers photos that match the shelf or the search: a topic's name, or free words."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, logistic
from puelvis.core.errors import InputError, unknown_name
from puelvis.core.settings import Config
from puelvis.encoders import words
from puelvis.geometry.projection import cosines, learn_words, lower_half
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import Candidates, Id
from puelvis.site.picks.stage import Annotator, Reason, Signal

T = TypeVar("T")

_CACHED_QUERIES = 4096
_BEST_MATCHES, _SHARE_OF_THE_WAY = 12, 0.48
"""A topic's line lies this share of the way from the usual photo to its best matches."""
_DOUBTFUL_PER_MATCH, _LEAST_DEVIATIONS = (0.35, 0.55), (3.0, 6.5)
"""The line's least height rises with the number of doubtful photos for each clear match."""
_WORDS_MATCH, _WORDS_DEVIATION = 0.08, 0.015
"""The score of the encoder from which a photo likely shows what some words name, and its noise."""
_ASKED_KINDS, _ASKING_SHARE = ("person", "text"), 0.6
"""A query asks for a kind of photo where this share of its best matches is of that kind."""
_MIN_EVIDENCE, _MAX_EVIDENCE = 3, 40
_NEGATION = re.compile(
    r"""(?<![\w'\u2019])(?:
        no(?![.]|\s*\d) | not | non | none | nothing | never | neither | nor | without | w/o
        | except | excluding | minus | anything\ but | other\ than | instead\ of | free\ (?:of|from)
        | (?:do|does|is|are|ca|wo)n['\u2019]?t
        | sin | sans | pas | sauf | ohne | kein\w* | nicht | senza | sem | zonder | geen | bez | без
    )\b
    | \w[ -]free\b(?![ -]range) | \b(?:meat|egg|crust|flour|bun)less\b | (?<!\S)-[^\W\d]""",
    re.VERBOSE,
)
"""An encoder reads "no watermelon" as a text about watermelons."""


class PreparedQuery(NamedTuple):
    subject: FloatArray
    threshold: float
    """The similarity from which a photo is of the topic's kind, as a rule would judge it."""
    likely_from: float
    """The similarity from which it is more likely a true match than not."""
    deviation: float
    """Of the similarity, among the photos that do not match."""
    asks_for: tuple[str, ...]
    """Which of "person" and "text" its best matches on the site mostly are."""


class Query(Signal, Annotator):
    """Only a match gains, so a place without one keeps its usual cover."""

    name = "query"
    weight: float = 10.0
    likely_only: bool = True
    """Whether only likely matches gain, or all photos that pass the topic's own threshold."""
    slack: float = 0.25
    """Without `likely_only`: how far below that threshold a photo starts to gain."""

    class Options(Config):
        query: Id = Field("", max_length=200, description="A topic's name, or any words.")

    def load(self, index: Index) -> bool:
        self.queries = Queries(self.model, index, self.likely_only)
        return True

    def score(self, candidates: Candidates) -> None:
        query = self.queries.prepare(candidates.options.query)
        if query is None:
            return
        photos, subjects = candidates.photos, candidates.index.subjects
        similarity = subjects.similarity(photos, candidates.content, query.subject).astype(float)
        match = logistic((similarity - query.likely_from) / query.deviation)
        if self.likely_only:
            is_match = match > 0.5
            gain = 2 * match * is_match
        else:
            is_match = similarity > query.threshold
            gain = np.maximum(similarity - query.threshold + self.slack, 0)
        candidates.query, candidates.is_match, candidates.columns["match"] = query, is_match, match
        candidates.score = candidates.score + gain * (self.weight * candidates.spread)

    def annotate(self, candidates: Candidates) -> None:
        if candidates.query:
            candidates.reasons += [
                (pick, Reason("matches your search", {"code": "query", "match": match}))
                for pick, match in enumerate(candidates.picks["match"].ravel().tolist())
                if match > 0.5
            ]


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
    """Looks a query up, for serving and for the replay of a log alike."""

    weights: Path | None = None
    """A local file of the encoder's weights."""

    def __init__(self, model: SavedModel, index: Index, likely_only: bool) -> None:
        self._likely_only = likely_only
        self._model, self._index, self._prepared = model, index, _LruCache()
        self._topics = {_normalise(name): name for name in model.topics}

    def topic(self, query: str) -> str | None:
        """Return the topic that a query names, whatever its case and spaces."""
        return query if query in self._model.topics else self._topics.get(_normalise(query))

    def check(self, query: str) -> None:
        """Refuse a query that names no topic, unless the encoder knows words."""
        model = self._model
        if not query.strip() or self.topic(query) or words.knows_words(model.encoder):
            return
        if model.topics:
            raise unknown_name("topic", query, model.topics)
        raise InputError(
            f"The model has no topic {query!r}. Teach it with `puelvis topic`. Free words need "
            "photos that were embedded with --encoder siglip2."
        )

    def problem(self, query: str) -> str | None:
        """Say why a query is not understood. Such a query changes no cover."""
        try:
            self.check(query)
        except InputError as error:
            return str(error)
        if self._is_negation(query):
            return f"Negation is not understood, so the query {query!r} is ignored."
        return None

    def is_ready(self, query: str) -> bool:
        """Whether `prepare` would return without encoding any words."""
        key = self._model.encoder, _normalise(query)
        return key in _ENCODED_WORDS or not self._is_free_words(query)

    def prepare(self, query: str) -> PreparedQuery | None:
        """Return None for a query that is empty or not understood.

        New words take a fraction of a second, during which other queries are not held up.
        """
        if topic := self.topic(query):
            return self._prepared.of(topic, lambda: self._of_topic(topic))
        if self._is_free_words(query):
            return self._prepared.of(query, lambda: self._of_words(_normalise(query)))
        return None

    def _is_negation(self, query: str) -> bool:
        return bool(_NEGATION.search(_normalise(query))) and not self.topic(query)

    def _is_free_words(self, query: str) -> bool:
        is_text = bool(query.strip()) and not (self.topic(query) or self._is_negation(query))
        return is_text and words.knows_words(self._model.encoder)

    def _of_topic(self, topic: str) -> PreparedQuery:
        projection, subjects = self._model.projection, self._index.subjects
        stored, threshold = self._model.topics[topic][0]
        direction = projection.from_encoder(np.array(stored))
        subject = subjects.scale(direction / projection.spreads @ subjects.axes)
        if self._likely_only:
            # The axes favour what tells items apart, which a topic such as "terrace" may not.
            subject += subjects.scale(np.linalg.solve(subjects.axes, direction))
        subject = subject.astype(np.float32)
        threshold = _standardise(threshold, cosines(subjects.sample, direction))
        return self._query(subject, threshold, *likely_match(subjects.sample_similarity(subject)))

    def _of_words(self, text: str) -> PreparedQuery:
        projection, subjects = self._model.projection, self._index.subjects
        encode = partial(words.encode_kind, self._model.encoder, [text], self.weights)
        vector = _ENCODED_WORDS.of((self._model.encoder, text), encode)
        stored, threshold = learn_words(projection, vector, subjects.sample)
        direction = projection.from_encoder(stored)
        subject = np.linalg.solve(subjects.axes, direction).astype(np.float32)
        threshold = _standardise(threshold, cosines(subjects.sample, direction))
        # The encoder's own score decides, so words may match none of the site, or most of it.
        scores = projection.text_scores(subjects.sample, vector)
        deviation = _WORDS_DEVIATION / (float(scores.std()) + 1e-9)
        return self._query(subject, threshold, _standardise(_WORDS_MATCH, scores), deviation)

    def _query(
        self, subject: FloatArray, threshold: float, likely_from: float, deviation: float
    ) -> PreparedQuery:
        subjects, column = self._index.subjects, self._index.column
        similarity = subjects.sample_similarity(subject)
        count = min(int(np.sum(similarity > threshold)), _MAX_EVIDENCE)
        best = subjects.sampled[np.argsort(-similarity)[:count]]
        flagged = {kind: np.count_nonzero(column(kind)[best] > 0.5) for kind in _ASKED_KINDS}
        asks_for = tuple(kind for kind in flagged if flagged[kind] >= _ASKING_SHARE * count)
        # A word such as "people" scores low, but the flags of its best matches confirm it.
        if asks_for and count >= _MIN_EVIDENCE:
            likely_from = min(likely_from, threshold)
        return PreparedQuery(subject, threshold, likely_from, deviation, asks_for)


def _standardise(value: float, sample: FloatArray) -> float:
    return float((value - sample.mean()) / (sample.std() + 1e-9))


def likely_match(similarity: FloatArray) -> tuple[float, float]:
    """Return the similarity from which a match is likely true, and the deviation among the rest.

    The line lies about halfway from the usual photo to the best matches. Where the encoder confuses
    the topic with other subjects, many photos lie around there, and then it is drawn much higher.
    """
    best = np.sort(similarity)[-min(_BEST_MATCHES, len(similarity) // 20 + 1) :].mean()
    halfway = (np.quantile(similarity, 0.16) + best) / 2
    usual, deviation = lower_half(similarity[similarity <= halfway + 1e-6])
    way = (similarity - usual) / (best - usual + 1e-9)
    doubtful = np.sum(abs(way - 0.5) < 0.1) / np.sum(way >= 0.6).clip(1)
    least = np.interp(doubtful, _DOUBTFUL_PER_MATCH, _LEAST_DEVIATIONS) * deviation
    return float(usual + max(_SHARE_OF_THE_WAY * (best - usual), least)), deviation


def _normalise(query: str) -> str:
    return " ".join(query.casefold().split())
