"""Answers the question: which photos of this item, for this user?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from puelvis.core.arrays import FloatArray
from puelvis.core.config import Config
from puelvis.core.errors import InputError, UnknownError
from puelvis.data.features import first_unusable
from puelvis.io.files import as_path
from puelvis.io.frames import as_pandas
from puelvis.io.ids import match_ids
from puelvis.site.edits.retraining import replace_model
from puelvis.site.edits.sources import load_model
from puelvis.site.model.model import SavedModel, check_encoder
from puelvis.site.picks.attributes import users_with_taste
from puelvis.site.picks.index import Index
from puelvis.site.picks.pipeline import STATUSES, Pipeline, answer_pairs
from puelvis.site.picks.request import GivenPhotos, Pairs, Request
from puelvis.site.picks.stages import prior_parts
from puelvis.site.picks.subjects import Queries
from puelvis.site.picks.tables import picks_table, requests_of

Pair = tuple[str, str] | tuple[str, str, Mapping[str, Any]]


@dataclass(frozen=True)
class Pick:
    photo: str
    score: float
    personalised: bool
    reason: str | None = None
    """The user's own or liked photo that is most like this one; "given:0" is the first given."""
    why: str = ""
    """Why it was chosen, as a sentence."""
    propensity: float | None = None
    """For a first pick, the chance that it had of being first."""
    match: float | None = None
    """With a `query`, from 0 to 1. Above 0.5, the photo counts as a match."""
    width: int | None = None
    height: int | None = None
    """In pixels, upright, where `embed` measured them."""
    crop: tuple[float, float, float, float] | None = None
    """With an `aspect`: left, top, right and bottom, as shares of the upright photo."""


class Answer(NamedTuple):
    picks: list[Pick]
    status: str
    """One of "ok", "unknown item", "no photos by others" and "nothing left to show"."""


class Explainer:
    """A saved model, ready to answer. It does not change once loaded, so threads may share it."""

    def __init__(self, model: SavedModel) -> None:
        self.model, self.index = model, Index(model)
        self._pipeline = Pipeline(model, self.index)
        self._stages: dict[str, Any] = {stage.name: stage for stage in self._pipeline.stages}

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Open a model's folder, or an address in MLflow's registry such as models:/site@live."""
        return cls(load_model(folder))

    def save(self, folder: str | PathLike[str]) -> None:
        """Save to a new folder, or over a model, whose moderation then carries over."""
        replace_model(self.model, as_path(folder))

    def __reduce__(self) -> tuple[type[Self], tuple[SavedModel]]:
        return type(self), (self.model,)

    def __repr__(self) -> str:
        model, index = self.model, self.index
        data = repr(model.about["dataset"]) + " (synthetic)" * model.about["synthetic"]
        return (
            f"<Explainer: {model.name} on {data}, {len(index.users):,} users, "
            f"{len(index.items):,} items, {len(index.rows):,} photos>"
        )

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
        return self._stages["query"].queries

    @property
    def options(self) -> type[Config]:
        """The declaration of what a request may ask, with the options of the site's own signals."""
        return self._pipeline.options

    @property
    def defaults(self) -> dict[str, float]:
        return {name: self._stages[name].default for name in ("personal", "variety")}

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
        given = None if vectors is None else self._given_photos(vectors, encoder)
        requests = [Request(self.index, self.options, k, options, given)]
        if max(map(len, pairs), default=2) > 2:
            own_options: list[Any] = [(*pair, {})[2] or {} for pair in pairs]
            distinct = {repr(own): own for own in own_options}
            made = {key: requests[0].with_options(own) for key, own in distinct.items()}
            requests = [made[repr(own)] for own in own_options]
        picks, is_personal, status = answer_pairs(
            self._pipeline, requests, self._number_pairs(pairs)
        )

        names, is_found = self.index.photos, picks["photo"] >= 0
        counts = np.add.reduce(is_found, 1).tolist()
        is_full = sum(counts) == is_found.size
        cells = {name: c.ravel() if is_full else c[is_found] for name, c in picks.items()}
        reasons = names[np.maximum(cells["reason"], -1)]
        if given:
            is_given = cells["reason"] < -1
            reasons[is_given] = [f"given:{-2 - n}" for n in cells["reason"][is_given]]
        found = map(
            Pick,
            names[cells["photo"]].tolist(),
            cells["score"].tolist(),
            is_personal.repeat(counts).tolist(),
            reasons.tolist(),
            map(self._pipeline.why.__getitem__, cells["why"].tolist()),
            *[_with_nones(cells[name]) if name in cells else _NONES for name in _OPTIONAL_FIELDS],
        )
        return [
            Answer(list(islice(found, count)), STATUSES[number])
            for count, number in zip(counts, status.tolist(), strict=True)
        ]

    def explain_many(self, pairs: Any, k: int = 3, **options: Any) -> pd.DataFrame:
        """Explain each row of a frame of `user` and `item`. A pair without photos keeps one row.

        The options hold for every pair, unless a column of an option's name gives the row its own.
        Returns user, item, rank, the fields of `Pick`, status, and the photo's credit, source and
        licence. The rows are in the order asked, and indexed by the pair's position.
        """
        request, pairs = Request(self.index, self.options, k, options), as_pandas(pairs)
        if missing := {"user", "item"} - set(pairs.columns):
            raise InputError(f"The pairs have no {min(missing)!r} column.")
        users, items = self.index.user_ids, self.index.item_ids
        everyone = users.union(tasted) if (tasted := users_with_taste(self.model)) else users
        ids = {
            kind: match_ids(pairs[kind].reset_index(drop=True), known, kind)
            for kind, known in (("user", everyone), ("item", items))
        }
        numbers = users.get_indexer(ids["user"]), items.get_indexer(ids["item"])
        requests = requests_of(pairs, request, self._pipeline)
        asked = Pairs(numbers[0], numbers[1], np.arange(len(pairs)), ids["user"].tolist())
        lists = answer_pairs(self._pipeline, requests, asked)
        names = self.model.catalogue["photo"].array
        return picks_table(pd.DataFrame(ids), lists, self._pipeline, names)

    def parts(self, user: str, item: str, **options: Any) -> pd.DataFrame:
        """Return what each stage adds to the score of each of the item's photos.

        The parts are measured from the item's median, so a positive one helps the photo.
        """
        pair = self._number_pairs([(user, item)])
        if pair.items[0] < 0:
            raise unknown_item(item)
        request = Request(self.index, self.options, 1, options)
        photos = self.index.by_item[pair.items[0]]
        changes = self._pipeline.changes(request, pair)
        parts = prior_parts(self.model).iloc[photos].set_axis(self.index.photos[photos])
        parts = parts.assign(**{n: parts.get(n, 0) + change for n, change in changes.items()})
        return parts - parts.median()

    def score(self, user: str, vectors: ArrayLike) -> FloatArray:
        """Score one item's candidates, shape (n, features), for the user. Higher is better.

        This is the model's own score: no stage of the pipeline touches it.
        """
        candidates = torch.from_numpy(self._encode(vectors).encoded)[None]
        mask = torch.ones(candidates.shape[:2], dtype=torch.bool)
        users = np.array([self.index.user_number(user)])
        return self.index.batch_scorer.score(users, candidates, mask)[0].numpy()

    def _number_pairs(self, pairs: Sequence[Pair]) -> Pairs:
        index, named = self.index, [pair[0] for pair in pairs]
        users, items = map(index.user_number, named), [index.item_number(p[1]) for p in pairs]
        numbers = np.array([list(users), items, range(len(items))], int)
        return Pairs(numbers[0], numbers[1], numbers[2], named)

    def _given_photos(self, vectors: ArrayLike, encoder: str | None) -> GivenPhotos:
        check_encoder(self.model.encoder, encoder)
        given = self._encode(vectors)
        if not self.model.scorer.reads_history:
            raise InputError(
                f"The model {self.model.name} cannot use a user's photos at query time. Train with "
                "--model taste, or name catalogue photos as `liked`."
            )
        return given

    @torch.no_grad()
    def _encode(self, vectors: ArrayLike) -> GivenPhotos:
        model = self.model
        try:
            with np.errstate(over="ignore"):
                matrix = np.array(vectors, dtype=np.float32, ndmin=2, order="C")
        except (ValueError, TypeError) as error:
            raise InputError("The vectors must be rows of numbers, all of one length.") from error
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != model.features:
            raise InputError(
                f"The vectors have shape {matrix.shape}, but this model takes (n, "
                f"{model.features}), from the encoder {model.encoder or 'of its training'}."
            )
        if problem := first_unusable(matrix):
            raise InputError(f"Vector {problem[0]} {problem[1]}.")
        encoded = model.scorer.encode(torch.from_numpy(matrix)).numpy()
        if model.projection:
            return GivenPhotos(encoded, model.projection.of(matrix))
        return GivenPhotos(encoded, self.index.embeddings_from_encoded(encoded))


_OPTIONAL_FIELDS = ("propensity", "match", "width", "height", "crop")
_NONES = repeat(None)


def _with_nones(column: np.ndarray) -> list[Any]:
    """Return a column's values, with None for what no stage has filled in."""
    if column.dtype != object:
        column = np.where(np.isnan(column), np.array(None), column)
    return column.tolist()


def unknown_item(item: str) -> UnknownError:
    return UnknownError(f"The model has no item {item!r}. `puelvis update` adds new items.")
