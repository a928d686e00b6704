"""The catalogue with dense integers in place of ids, laid out for requests."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.geometry.projection import unit
from puelvis.io.ids import as_text, match_id
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd
from puelvis.moderation.policy import lifts
from puelvis.picks.query import Candidates
from puelvis.picks.reasons import Ground
from puelvis.saved.model import SavedModel

MAX_HISTORY = 1024
"""A pick is scored against a steady sample of so many of the user's photos, to bound its cost."""
_STANDS_OUT = 0.5


class Listing(NamedTuple):
    item: str
    author: str
    folder: str
    shown: bool
    """False where a rule or the site's policy hides it."""


class Index:
    """A photo is its place in the catalogue. The rankers know it by its row of `encoded`."""

    def __init__(self, model: SavedModel) -> None:
        catalogue, self._model = model.catalogue, model
        self.rows = catalogue["row"].to_numpy()
        self.author, authors = pd.factorize(catalogue["author"], sort=True)
        self.item, items = pd.factorize(catalogue["item"])
        table = model.users.dropna()
        # A user whose photos were all taken down is still in a model's table of users.
        users = authors.append(pd.Index(table[~table.isin(authors)]))
        self.user_ids, self.item_ids = users, items
        self.items: list[str] = items.tolist()
        self.users: list[str] = users.tolist()
        self._item_numbers = {item: n for n, item in enumerate(self.items)}
        self._user_numbers = {user: n for n, user in enumerate(self.users)}
        self.photos = np.append(catalogue["photo"].to_numpy(object), np.array([None]))
        """Each photo's id. Photo -1 is None."""

        everything = np.arange(len(catalogue))
        self.by_item = Groups.of_sizes(everything, np.bincount(self.item))
        self.by_author = Groups.by(self.author, everything, len(users))
        read = np.flatnonzero(catalogue["in_history"])
        self.history = Groups.by(self.author[read], read, len(users))
        self.batch_scorer = self._batch_scorer(users, table, read)
        self._lay_out_merits(catalogue)

    def _batch_scorer(self, users: pd.Index, table: pd.Series, read: IntArray) -> BatchScorer:
        model = self._model
        index = np.full(len(users), -1)
        index[users.get_indexer(table)] = table.index
        known = self.history.sizes > 0 if model.scorer.reads_history else index >= 0
        author, item = np.zeros((2, len(model.encoded)), np.int64)
        author[self.rows], item[self.rows] = self.author, self.item
        history = Groups(self.rows[self.history.values], self.history.offsets)
        people = People(index, history, choose_crowd(users, known), author, item, self.rows[read])
        return BatchScorer(model.scorer, model.encoded, people)

    def _lay_out_merits(self, catalogue: pd.DataFrame) -> None:
        typicality = catalogue["typicality"].to_numpy(float)
        boost, recency = lifts(self._model.policy, catalogue, self.item)
        spread = catalogue["typicality"].groupby(self.item).transform("std", ddof=0).to_numpy()
        self._typicality = typicality + (boost + recency) * np.where(spread > 1e-3, spread, 1)
        self._groups = np.array(
            [self.author, catalogue["cluster"], catalogue["duplicates"]], np.int32
        )
        is_shown = (catalogue["allowed"] & ~catalogue["avoided"]).to_numpy()
        self.is_shown = None if is_shown.all() else is_shown
        flaw, flaws = pd.factorize(catalogue["flaw"].mask(catalogue["flaw"] == ""))
        self.flaws: list[str] = ["", *flaws]
        self.is_flawed = flaw >= 0 if len(flaws) else None
        has_embeddings = self._model.embeddings is not None
        self.grounds = (
            (Ground.TYPICAL * (typicality > 0) if has_embeddings else 0)
            + Ground.BOOSTED * (boost > _STANDS_OUT)
            + Ground.RECENT * (recency > _STANDS_OUT)
            + Ground.FLAW * (flaw + 1)
        )
        """What speaks for each photo, whoever asks."""

    @cached_property
    def bounded_batch_scorer(self) -> BatchScorer:
        """The batch_scorer, with at most MAX_HISTORY photos a user."""
        history = self.history
        if self._model.embeddings is None or history.sizes.max() <= MAX_HISTORY:
            return self.batch_scorer
        keys = self._model.catalogue["key"].to_numpy()[history.values]
        sample = history.values[np.lexsort((keys, history.owners))][history.positions < MAX_HISTORY]
        sampled = Groups.of_sizes(self.rows[sample], history.sizes.clip(max=MAX_HISTORY))
        return replace(self.batch_scorer, people=replace(self.batch_scorer.people, history=sampled))

    def candidates(self, users: IntArray, items: IntArray) -> Candidates:
        sizes = self.by_item.sizes.take(items)
        places = np.arange(max(sizes.tolist()))
        is_real = places < sizes[:, None]
        photos = self.by_item.offsets.take(items)[:, None] + places * is_real
        groups = self._groups.take(photos, axis=1)
        is_others = is_real & (groups[0] != users[:, None])
        return Candidates(photos, is_real, is_others, self._typicality.take(photos), groups)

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

    @cached_property
    def _photo_numbers(self) -> dict[str, int]:
        return dict(zip(self.photos[:-1].tolist(), range(len(self.rows)), strict=True))

    def user_number(self, user: object) -> int:
        return _number(user, self._user_numbers)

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

    @cached_property
    def _folders(self) -> tuple[IntArray, pd.Index]:
        return pd.factorize(self._model.catalogue["folder"])

    @property
    def folders(self) -> list[str]:
        return self._folders[1].tolist()

    def find(self, photo: str) -> Listing | None:
        if (n := self.photo_number(photo)) < 0:
            return None
        shown = self.is_shown is None or bool(self.is_shown[n])
        folder = self._folders[1][self._folders[0][n]]
        return Listing(self.items[self.item[n]], self.users[self.author[n]], folder, shown)


def _number(asked: object, numbers: dict[str, int]) -> int:
    """Return the number of an id, however a table or a URL has spelt it; -1 if it is unknown."""
    if isinstance(asked, str) and asked in numbers:
        return numbers[asked]
    return numbers.get(match_id(as_text(asked), numbers), -1)
