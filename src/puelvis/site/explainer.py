"""Answers the question: which photos of this item, for this user?"""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError, UnknownError, as_input_error, log
from puelvis.core.settings import Config
from puelvis.data.features import first_unusable
from puelvis.io.files import StrPath, as_path, optional_path
from puelvis.io.formats import as_pandas
from puelvis.io.ids import match_ids
from puelvis.site.edits.sources import Follower
from puelvis.site.model.model import SavedModel, check_encoder
from puelvis.site.picks.attributes import users_with_taste
from puelvis.site.picks.index import Index
from puelvis.site.picks.pipeline import STATUSES, PickLists, Pipeline, answer_pairs, prior_parts
from puelvis.site.picks.query import Queries
from puelvis.site.picks.request import GivenPhotos, Pairs, Request
from puelvis.site.picks.tables import picks_table, requests_of
from puelvis.site.picks.typicality import DEFAULT_TYPICAL

Pair = tuple[str, str] | tuple[str, str, Mapping[str, Any]]

_CHECK_AFTER, _WAIT_AFTER = 0.25, 1.0
"""Seconds since the last look at the source, after which a call starts one, or waits for one."""
_OPTIONAL_FIELDS = ("propensity", "match", "width", "height", "crop", "caption")
_MAX_WARNINGS = 3


@dataclass(unsafe_hash=True)
class Pick:
    photo: str
    score: float
    personalised: bool
    reason: str | None = None
    """The user's own or liked photo that this one resembles; "given:0" is the first given."""
    why: str = ""
    """The `reasons` as a sentence for the visitor. It is empty where there are none."""
    propensity: float | None = None
    """For a first pick, the chance that it had of being first."""
    match: float | None = None
    """With a `query`, from 0 to 1. Above 0.5, the photo counts as a match."""
    width: int | None = None
    height: int | None = None
    """In pixels, upright, where `embed` measured them."""
    crop: tuple[float, float, float, float] | None = None
    """With an `aspect`: left, top, right and bottom, as shares of the upright photo."""
    caption: str | None = None
    reasons: list[dict[str, Any]] = field(default_factory=list, hash=False)
    """What is true of this pick, the strongest first. Each has a `code` and its evidence."""


class Answer(NamedTuple):
    picks: list[Pick]
    status: str
    """One of "ok", "unknown item", "no photos by others" and "nothing left to show"."""


class Explainer:
    """A saved model, ready to answer. Threads may share it."""

    def __init__(self, model: SavedModel | Follower, weights: Path | None = None) -> None:
        """`weights` is a local file of the encoder's weights, for queries in free words."""
        self._source = model if isinstance(model, Follower) else Pipeline(model, weights)
        self._checked_at, self._check = time.time(), threading.Thread()

    @classmethod
    def load(cls, folder: StrPath, weights: str | Path | None = None) -> Self:
        """Open a model's folder, or an address in MLflow's registry such as models:/site@live.

        The explainer follows that source, so it obeys a takedown or any other edit within seconds.
        """
        return cls(Follower(folder, partial(Pipeline, weights=optional_path(weights))))

    @property
    def pipeline(self) -> Pipeline:
        """The current generation. A call reads this once, and uses that one to its end.

        While calls keep coming, the source is checked beside them. After a pause, when the model
        may be long outdated, one call waits for the check.
        """
        source = self._source
        if isinstance(source, Pipeline):
            return source
        age = abs(time.time() - self._checked_at)
        if age > _WAIT_AFTER:
            source.refresh()
            self._checked_at = time.time()
        elif age > _CHECK_AFTER:
            self._checked_at = time.time()
            if not self._check.is_alive():
                self._check = check = threading.Thread(target=source.refresh, daemon=True)
                check.start()
        return source.current

    def save(self, folder: StrPath) -> None:
        """Save to a new folder, or over a model, whose moderation then carries over."""
        from puelvis.site.moderation.apply import replace_model  # Explaining does not need it.

        replace_model(self.model, as_path(folder))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled copy holds the current generation, and follows no source."""
        return type(self), (self.model, self.words.weights)

    def __repr__(self) -> str:
        model, index = self.model, self.index
        data = repr(model.about["dataset"]) + " (synthetic)" * model.about["synthetic"]
        return (
            f"<Explainer: {model.name} on {data}, {len(index.users):,} users, "
            f"{len(index.items):,} items, {len(index.rows):,} photos>"
        )

    @property
    def model(self) -> SavedModel:
        return self.pipeline.model

    @property
    def index(self) -> Index:
        return self.pipeline.index

    @property
    def encoder(self) -> str | None:
        """The name of the encoder whose vectors this model understands, where it is known."""
        return self.model.encoder

    @property
    def topics(self) -> list[str]:
        """The names that `query` takes."""
        return list(self.model.topics)

    @property
    def words(self) -> Queries:
        return self.pipeline.queries

    @property
    def options(self) -> type[Config]:
        """The declaration of what a request may ask, with the options of the site's own signals."""
        return self.pipeline.options

    @property
    def defaults(self) -> dict[str, float]:
        stages = self.pipeline.by_name
        dials = {name: stages[name].default for name in ("personal", "variety")}
        return dials | {"typical": DEFAULT_TYPICAL}

    def item_name(self, item: str) -> str:
        """Return the item's name from items.csv, or else its id."""
        return self.index.item_name(item)

    def explain(
        self,
        user: str,
        item: str,
        k: int = 3,
        *,
        vectors: ArrayLike | None = None,
        encoder: str | None = None,
        **options: Any,
    ) -> list[Pick]:
        """Return the item's k best photos for the user, their own left out.

        An unknown user gets the visitor's order, unless the request tells of their taste.

        Args:
            vectors: Photos that the user took, encoded. Name their `encoder` to have it checked.
            **options: The flags of `puelvis explain`, such as `history`, `query` and `aspect`.
        """
        (answer,) = self.answer([(user, item)], k, vectors=vectors, encoder=encoder, **options)
        if answer.status == "unknown item":
            raise unknown_item(item)
        return answer.picks

    def answer(
        self,
        pairs: Sequence[Pair],
        k: int = 3,
        *,
        vectors: ArrayLike | None = None,
        encoder: str | None = None,
        **options: Any,
    ) -> list[Answer]:
        """Do as `explain` for each (user, item), with a status. It is the quick way to a page.

        A pair may bring options of its own, as (user, item, {"aspect": "1:1"}).
        """
        pipeline = self.pipeline
        given = None if vectors is None else _given_photos(pipeline, vectors, encoder)
        requests = [shared := _request(pipeline, k, options, given)]
        if max(map(len, pairs), default=2) > 2:
            own_options: list[Any] = [(*pair, {})[2] or {} for pair in pairs]
            distinct = {repr(own): own for own in own_options}
            made = {key: shared.with_options(own) for key, own in distinct.items()}
            requests = [made[repr(own)] for own in own_options]
        _warn_of_queries(pipeline, requests)
        lists = answer_pairs(pipeline, requests, _number_pairs(pipeline.index, pairs))
        return _as_answers(pipeline.index, lists, bool(given))

    def explain_many(self, pairs: Any, k: int = 3, **options: Any) -> pd.DataFrame:
        """Explain each row of a frame of `user` and `item`. A pair without photos keeps one row.

        The options hold for every pair, unless a column of an option's name gives the row its own.
        Returns user, item, rank, the fields of `Pick` with `reasons` as JSON, status, and the
        photo's credit, source and licence. The rows are in the order asked, and indexed by the
        pair's position.
        """
        pipeline = self.pipeline
        request, pairs = _request(pipeline, k, options), as_pandas(pairs)
        if missing := {"user", "item"} - set(pairs.columns):
            raise InputError(f"The pairs have no {min(missing)!r} column.")
        users, items = pipeline.index.user_ids, pipeline.index.item_ids
        everyone = users.union(raters) if (raters := users_with_taste(pipeline.model)) else users
        ids = {
            kind: match_ids(pairs[kind].reset_index(drop=True), known, kind)
            for kind, known in (("user", everyone), ("item", items))
        }
        numbers = users.get_indexer(ids["user"]), items.get_indexer(ids["item"])
        requests = requests_of(pairs, request, pipeline)
        _warn_of_queries(pipeline, requests)
        asked = Pairs(numbers[0], numbers[1], np.arange(len(pairs)), ids["user"].tolist())
        return picks_table(pd.DataFrame(ids), answer_pairs(pipeline, requests, asked), pipeline)

    def parts(self, user: str, item: str, **options: Any) -> pd.DataFrame:
        """Return what each stage adds to the score of each of the item's photos.

        The parts are measured from the item's median, so a positive one helps the photo.
        """
        pipeline = self.pipeline
        index, pair = pipeline.index, _number_pairs(pipeline.index, [(user, item)])
        if pair.items[0] < 0:
            raise unknown_item(item)
        photos = index.by_item[pair.items[0]]
        changes = pipeline.changes(_request(pipeline, 1, options), pair)
        parts = prior_parts(pipeline.model).iloc[photos].set_axis(index.photos[photos])
        parts = parts.assign(**{n: parts.get(n, 0) + change for n, change in changes.items()})
        return parts - parts.median()

    def score(self, user: str, vectors: ArrayLike) -> FloatArray:
        """Score one item's candidates, shape (n, features), for the user. Higher is better.

        This is the model's own score: no stage of the pipeline touches it.
        """
        pipeline = self.pipeline
        index, candidates = pipeline.index, _encode(pipeline, vectors).encoded[None]
        users, mask = np.array([index.user_number(user)]), np.ones(candidates.shape[:2], bool)
        return index.batch_scorer.score(users, candidates, mask)[0]


def unknown_item(item: str) -> UnknownError:
    return UnknownError(f"The model has no item {item!r}. `puelvis update` adds new items.")


def _request(
    pipeline: Pipeline, k: int, options: Mapping[str, Any], given: GivenPhotos | None = None
) -> Request:
    """An unknown topic is an error for a whole call, but only a warning for one of its pairs."""
    request = Request(pipeline.index, pipeline.options, k, options, given)
    pipeline.queries.check(request.options.query)
    return request


def _warn_of_queries(pipeline: Pipeline, requests: Sequence[Request]) -> None:
    queries = {request.options.query: None for request in requests if request.options.query}
    problems = filter(None, map(pipeline.queries.problem, queries))
    for problem in islice(problems, _MAX_WARNINGS):
        log.warning(f"{problem} The usual cover is shown.")


def _number_pairs(index: Index, pairs: Sequence[Pair]) -> Pairs:
    names = [pair[0] for pair in pairs]
    users, items = map(index.user_number, names), [index.item_number(pair[1]) for pair in pairs]
    numbers = np.array([list(users), items, range(len(items))], int)
    return Pairs(numbers[0], numbers[1], numbers[2], names)


def _given_photos(pipeline: Pipeline, vectors: ArrayLike, encoder: str | None) -> GivenPhotos:
    model = pipeline.model
    check_encoder(model.encoder, encoder)
    given = _encode(pipeline, vectors)
    if not model.scorer.reads_history:
        raise InputError(
            f"The model {model.name} cannot use a user's photos at query time. Train with "
            "--model taste, or name catalogue photos as `liked`."
        )
    return given


def _encode(pipeline: Pipeline, vectors: ArrayLike) -> GivenPhotos:
    model = pipeline.model
    problem = "The vectors must be rows of numbers, all of one length"
    with as_input_error((ValueError, TypeError), problem), np.errstate(over="ignore"):
        matrix = np.array(vectors, dtype=np.float32, ndmin=2, order="C")
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != model.features:
        raise InputError(
            f"The vectors have shape {matrix.shape}, but this model takes (n, "
            f"{model.features}), from the encoder {model.encoder or 'of its training'}."
        )
    if unusable := first_unusable(matrix):
        raise InputError(f"Vector {unusable[0]} {unusable[1]}.")
    return GivenPhotos(model.scorer.encode(matrix), model.projection.of(matrix))


def _as_answers(index: Index, lists: PickLists, has_given: bool) -> list[Answer]:
    is_found = lists.picks["photo"] >= 0
    counts = np.add.reduce(is_found, 1).tolist()
    is_full = sum(counts) == is_found.size
    cells = {name: c.ravel() if is_full else c[is_found] for name, c in lists.picks.items()}
    nearest, explanations = cells["reason"], cells["explanation"].tolist()
    picks = map(
        Pick,
        index.photos[cells["photo"]].tolist(),
        cells["score"].tolist(),
        lists.is_personal.repeat(counts).tolist(),
        map(index.photo_id, nearest.tolist()) if has_given else index.photos[nearest].tolist(),
        [why for _, why in explanations],
        *[_with_nones(cells[name]) if name in cells else repeat(None) for name in _OPTIONAL_FIELDS],
        [[r.data.copy() for r in reasons] if reasons else [] for reasons, _ in explanations],
    )
    return [
        Answer(list(islice(picks, count)), STATUSES[number])
        for count, number in zip(counts, lists.status.tolist(), strict=True)
    ]


def _with_nones(column: np.ndarray) -> list[Any]:
    """Return a column's values, with None for what no stage has filled in."""
    if column.dtype != object:
        column = np.where(np.isnan(column), np.array(None), column)
    return column.tolist()
