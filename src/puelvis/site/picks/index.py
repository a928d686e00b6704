"""The catalogue with dense integers in place of ids, laid out for requests."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.io.ids import as_text, match_id
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd
from puelvis.site.picks.attributes import crop_boxes
from puelvis.site.picks.subjects import PAIRED_SAMPLE, Likeness, Subjects

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel


class Entry(NamedTuple):
    item: str
    author: str
    folder: str
    shown: bool
    """False where a rule or one of the site's conditions hides it."""
    caption: str | None


class Index:
    """A photo is its position in the catalogue. The scorers know it by its row of `encoded`."""

    def __init__(self, model: SavedModel) -> None:
        catalogue, self.model = model.catalogue, model
        self._columns: dict[str, np.ndarray] = {}
        self.rows = catalogue["row"].to_numpy()
        self.author, authors = pd.factorize(catalogue["author"], sort=True)
        self.item, items = pd.factorize(catalogue["item"])
        table = model.users.dropna()
        # A user whose photos were all taken down is still in a model's table of users.
        places = authors.get_indexer(table)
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
        self.batch_scorer = self._batch_scorer(table_rows, read)
        groups = [self.author, catalogue["cluster"], catalogue["duplicates"]]
        self.groups = np.array(groups, np.int32)
        is_shown = shown_mask(catalogue)
        self.is_shown = None if is_shown.all() else is_shown

    def _batch_scorer(self, table_rows: IntArray, read: IntArray) -> BatchScorer:
        author, item = np.zeros((2, len(self.model.encoded)), np.int64)
        author[self.rows], item[self.rows] = self.author, self.item
        history = Groups(self.rows[self.history.values], self.history.offsets)
        is_known = history.sizes > 0 if self.model.scorer.reads_history else table_rows >= 0
        crowd = choose_crowd(self.user_ids, is_known)
        people = People(table_rows, history, crowd, author, item, self.rows[read])
        return BatchScorer(self.model.scorer, self.model.encoded, people)

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.model.catalogue[name].to_numpy()
        return self._columns[name]

    def embeddings(self, photos: IntArray) -> FloatArray:
        return self.model.embeddings.take(self.rows.take(photos), axis=0)

    def content(self, photos: IntArray) -> FloatArray:
        """Return the part of the embeddings that says what the photos show."""
        return self.model.projection.content(self.embeddings(photos))

    @cached_property
    def shuffled(self) -> IntArray:
        """The shown photos by a hash of their ids, so that any prefix is a stable sample."""
        photos = self.only_shown(np.argsort(self.column("key")))
        return photos if len(photos) else np.zeros(1, int)

    @cached_property
    def subjects(self) -> Subjects:
        return Subjects(self, self.model.projection.spreads)

    @cached_property
    def likeness(self) -> Likeness:
        return Likeness(self.model.projection, self.embeddings(self.shuffled[:PAIRED_SAMPLE]))

    @cached_property
    def item_names(self) -> dict[str, str]:
        """The names of the items that have one, by id."""
        names = self.model.catalogue["item_name"].iloc[self.by_item.offsets[:-1]].tolist()
        return {item: name for item, name in zip(self.items, names, strict=True) if name}

    def item_name(self, item: str) -> str:
        """Return what to call an item: its name, or else its id."""
        number = self.item_number(item)
        return self.item_names.get(self.items[number], self.items[number]) if number >= 0 else item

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

    def photo_id(self, number: int) -> str | None:
        """The n-th photo that came with a request has the number -2 - n, and the id "given:n"."""
        return self.photos[number] if number >= -1 else f"given:{-2 - number}"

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
        numbers, folders = pd.factorize(self.model.catalogue["folder"])
        return numbers, folders.tolist()

    @property
    def folders(self) -> list[str]:
        return self._folders[1]

    def find(self, photo: str) -> Entry | None:
        if (n := self.photo_number(photo)) < 0:
            return None
        is_shown = self.is_shown is None or bool(self.is_shown[n])
        folder = self.folders[self._folders[0][n]]
        caption = self.model.catalogue["caption"].iat[n] or None
        return Entry(
            self.items[self.item[n]], self.users[self.author[n]], folder, is_shown, caption
        )


def shown_mask(catalogue: pd.DataFrame) -> BoolArray:
    """Mark the photos that no rule or condition hides."""
    return catalogue["allowed"].to_numpy() & ~catalogue["avoided"].to_numpy()


def _number(asked: object, numbers: dict[str, int]) -> int:
    """Return the number of an id, however a table or a URL has spelt it; -1 if it is unknown."""
    if isinstance(asked, str) and asked in numbers:
        return numbers[asked]
    return numbers.get(match_id(as_text(asked), numbers), -1)
