"""What the stages pass along: some lists of candidates, and in the end their picks."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from puelvis.core.arrays import BoolArray, FloatArray, IntArray
    from puelvis.site.picks.filters import OwnPhotos
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.query import PreparedQuery
    from puelvis.site.picks.request import Pairs, Request
    from puelvis.site.picks.stage import Reason

_LEAD = 0.01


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
