"""The catalogue with dense integers in place of ids, laid out for requests."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow.compute import index_in

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.geometry.projection import unit
from puelvis.io.ids import as_text, match_id
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd
from puelvis.site.picks.signals.shape import crop_boxes

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates


_SAMPLE, _REVIEWS, _REVIEWS_AN_ITEM = 4096, 16_384, 64
_NEIGHBOURS_AMONG, _BEST_MATCHES = 2048, 0.04
_FLOOR = 0.15
"""What an axis counts for along which items do not differ, against the best one."""


class Subjects:
    """The content axes, weighted by how far different authors' photos of one item agree on them."""

    def __init__(self, index: Index, spreads: FloatArray | None) -> None:
        shown = index.only_shown(np.argsort(index.column("key")))
        shown = shown if len(shown) else np.zeros(1, int)
        self.sample = index.content(shown[:_SAMPLE])
        """The content of a steady sample of the catalogue."""
        photos = _reviews(index, shown)
        agreement, axes = np.linalg.eigh(
            _agreement(unit(index.content(photos)), index.item[photos])
        )
        axes *= np.sqrt(agreement.clip(0) / max(agreement[-1], 1e-9) + _FLOOR)
        # Whitening is partly undone, since a kind of photo shows most in the wide directions.
        self.axes = (axes if spreads is None else spreads[:, None] ** 0.25 * axes).astype(
            np.float32
        )
        self._sampled = self.of(self.sample[:_NEIGHBOURS_AMONG])
        self._mean = self._sampled.mean(0)
        centred = self._sampled - self._mean
        self._covariance = centred.T @ centred / len(centred)
        self._lengths = np.zeros(len(index.item), np.float32)
        """Of each photo's content along the axes; 0 until it is first a candidate."""

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def expanded(self, subject: FloatArray) -> FloatArray:
        """Add the catalogue's best matches, which tell what a few examples have in common."""
        count = max(int(_BEST_MATCHES * len(self._sampled)), 1)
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


def _reviews(index: Index, shown: IntArray) -> IntArray:
    """Choose one photo of each author of some items, since one visit's photos agree on anything."""
    reviews = index.item[shown] * len(index.users) + index.author[shown]
    photos = shown[np.sort(np.unique(reviews, return_index=True)[1])]
    items, firsts, item = np.unique(index.item[photos], return_index=True, return_inverse=True)
    by_item = Groups.by(firsts.argsort().argsort()[item], photos, len(items))
    return by_item.values[by_item.positions < _REVIEWS_AN_ITEM][:_REVIEWS]


def _agreement(content: FloatArray, item: IntArray) -> FloatArray:
    """Return the covariance between different photos of one item. The photos come item by item."""
    starts = np.flatnonzero(np.diff(item, prepend=-1))
    sizes = np.diff(starts, append=len(item))
    sums, weights = np.add.reduceat(content, starts), 1 / np.maximum(sizes - 1, 1)
    own = (content * weights.repeat(sizes)[:, None]).T @ content
    return ((sums * weights[:, None]).T @ sums - own) / len(content)


class Entry(NamedTuple):
    item: str
    author: str
    folder: str
    shown: bool
    """False where a rule or one of the site's conditions hides it."""


class Index:
    """A photo is its place in the catalogue. The scorers know it by its row of `encoded`."""

    def __init__(self, model: SavedModel) -> None:
        catalogue, self._model = model.catalogue, model
        self._columns: dict[str, np.ndarray] = {}
        self.rows = catalogue["row"].to_numpy()
        self.author, authors = pd.factorize(catalogue["author"], sort=True)
        self.item, items = pd.factorize(catalogue["item"])
        table = model.users.dropna()
        # A user whose photos were all taken down is still in a model's table of users.
        places = (
            index_in(pyarrow.array(table), pyarrow.array(authors)).fill_null(-1).to_numpy().copy()
        )
        is_absent = places < 0
        places[is_absent] = len(authors) + np.arange(is_absent.sum())
        users = authors.append(pd.Index(table[is_absent]))
        self.user_ids, self.item_ids = users, items
        self.items: list[str] = items.tolist()
        self.users: list[str] = users.tolist()
        self._item_numbers = dict(zip(self.items, range(len(items)), strict=True))
        self._user_numbers = dict(zip(self.users, range(len(users)), strict=True))
        self.photos = np.append(catalogue["photo"].to_numpy(object), np.array([None]))
        """Each photo's id. Photo -1 is None."""

        everything = np.arange(len(catalogue))
        self.by_item = Groups.of_sizes(everything, np.bincount(self.item))
        self.by_author = Groups.by(self.author, everything, len(users))
        read = np.flatnonzero(catalogue["in_history"])
        self.history = Groups.by(self.author[read], read, len(users))
        table_rows = np.full(len(users), -1)
        table_rows[places] = table.index
        self.scorer_of_known = self._scorer_of_known(table_rows, read)
        """Scores the users whom the model knows, which is all that a request needs."""
        groups = [self.author, catalogue["cluster"], catalogue["duplicates"]]
        self.groups = np.array(groups, np.int32)
        is_shown = shown(catalogue)
        self.is_shown = None if is_shown.all() else is_shown

    def _scorer_of_known(self, table_rows: IntArray, read: IntArray) -> BatchScorer:
        author, item = np.zeros((2, len(self._model.encoded)), np.int64)
        author[self.rows], item[self.rows] = self.author, self.item
        history = Groups(self.rows[self.history.values], self.history.offsets)
        people = People(table_rows, history, read[:0], author, item, self.rows[read])
        return BatchScorer(self._model.scorer, self._model.encoded, people)

    @cached_property
    def batch_scorer(self) -> BatchScorer:
        """Scores strangers too, by the mean over a sample of users."""
        scorer, people = self.scorer_of_known, self.scorer_of_known.people
        known = self.history.sizes > 0 if self._model.scorer.reads_history else people.index >= 0
        return replace(scorer, people=replace(people, crowd=choose_crowd(self.user_ids, known)))

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self._model.catalogue[name].to_numpy()
        return self._columns[name]

    def embeddings(self, photos: IntArray) -> FloatArray:
        if self._model.embeddings is None:
            return self.embeddings_from_encoded(self._model.encoded.numpy()[self.rows[photos]])
        return self._model.embeddings.take(self.rows.take(photos), axis=0)

    def embeddings_from_encoded(self, encoded: FloatArray) -> FloatArray:
        """Stand in for the embeddings of a model that has none."""
        return unit(encoded - self._centre)

    @cached_property
    def _centre(self) -> FloatArray:
        is_listed = np.bincount(self.rows, minlength=len(self._model.encoded)).astype(np.float32)
        return is_listed @ self._model.encoded.numpy() / len(self.rows)

    def content(self, photos: IntArray) -> FloatArray:
        """Return the part of the embeddings that says what the photos show."""
        projection, embeddings = self._model.projection, self.embeddings(photos)
        return projection.content(embeddings) if projection else embeddings

    @cached_property
    def subjects(self) -> Subjects:
        projection = self._model.projection
        return Subjects(self, projection.spreads if projection else None)

    def crop(self, photo: str, aspect: float) -> tuple[float, float, float, float] | None:
        """Return the box of this width over height that keeps the subject, if the size is known."""
        if (number := self.photo_number(photo)) < 0:
            return None
        return crop_boxes(self, np.array([number]), aspect)[0]

    @cached_property
    def _photo_numbers(self) -> dict[str, int]:
        return dict(zip(self.photos[:-1].tolist(), range(len(self.rows)), strict=True))

    def user_number(self, user: object) -> int:
        return _number(user, self._user_numbers)

    def user_id(self, number: int, named: object) -> str:
        """Spell a user as the catalogue does, or else as they were named."""
        return self.users[number] if number >= 0 else as_text(named).strip()

    def item_number(self, item: object) -> int:
        return _number(item, self._item_numbers)

    def photo_number(self, photo: object) -> int:
        return _number(as_text(photo).replace("\\", "/"), self._photo_numbers)

    def photos_of(self, user: str) -> list[str]:
        number = self.user_number(user)
        return self.photos[self.by_author[number]].tolist() if number >= 0 else []

    def photos_of_item(self, item: str) -> list[str]:
        number = self.item_number(item)
        return self.photos[self.by_item[number]].tolist() if number >= 0 else []

    def only_shown(self, photos: IntArray) -> IntArray:
        return photos if self.is_shown is None else photos[self.is_shown[photos]]

    @cached_property
    def _folders(self) -> tuple[IntArray, list[str]]:
        numbers, folders = pd.factorize(self._model.catalogue["folder"])
        return numbers, folders.tolist()

    @property
    def folders(self) -> list[str]:
        return self._folders[1]

    def find(self, photo: str) -> Entry | None:
        if (n := self.photo_number(photo)) < 0:
            return None
        is_shown = self.is_shown is None or bool(self.is_shown[n])
        folder = self.folders[self._folders[0][n]]
        return Entry(self.items[self.item[n]], self.users[self.author[n]], folder, is_shown)


def shown(catalogue: pd.DataFrame) -> BoolArray:
    return catalogue["allowed"].to_numpy() & ~catalogue["avoided"].to_numpy()


def _number(asked: object, numbers: dict[str, int]) -> int:
    """Return the number of an id, however a table or a URL has spelt it; -1 if it is unknown."""
    if isinstance(asked, str) and asked in numbers:
        return numbers[asked]
    return numbers.get(match_id(as_text(asked), numbers), -1)
