"""Gets the model's scores for lists of candidates: in NumPy for a request, in bulk for a table."""

from typing import Any

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.models import quick
from puelvis.picks import blend
from puelvis.picks.index import MAX_HISTORY, Index
from puelvis.picks.query import Candidates, Query
from puelvis.saved.model import SavedModel

_BULK = 12
"""From so many users on, one pass through torch is cheaper than a call for each."""


class Scoring:
    def __init__(self, model: SavedModel, index: Index) -> None:
        self._index, self._batch_scorer = index, index.bounded_batch_scorer
        self._quick = quick.quick_scorer(model.scorer)
        self._reads_history = model.scorer.reads_history
        self._encoded = model.encoded.numpy()
        self._terms = np.ascontiguousarray(model.catalogue.filter(regex="^term_"), np.float32)
        histories = self._batch_scorer.histories
        self._item_means, self._trust = histories.item_means.numpy(), histories.trust.numpy()

        # One entry more, for the stranger, who is user -1.
        everyone = np.append(np.arange(len(index.users)), -1)
        self._table_rows = np.append(self._batch_scorer.people.index, -1)
        self.knows = self._batch_scorer.knows(everyone)
        photos = np.append(index.history.sizes, 0).clip(1)
        self._evidence = photos * self._batch_scorer.needs_no_crowd(everyone)

        starts, ends = index.by_item.offsets[:-1], index.by_item.offsets[1:]
        self._spans = list(map(slice, starts.tolist(), ends.tolist()))
        breaks = np.append(0, np.cumsum(np.diff(index.rows) != 1))
        first_rows = np.where(breaks[starts] == breaks[ends - 1], index.rows[starts], -1)
        self._first_rows: list[int] = first_rows.tolist()
        """Where each item's encoded photos start, if they lie together; else -1."""

    def scores(
        self, users: IntArray, items: IntArray, candidates: Candidates, query: Query
    ) -> tuple[FloatArray, IntArray]:
        """Return the scores, and from how many photos each list's user is known."""
        scores, evidence = np.zeros(candidates.photos.shape), self._evidence.take(users)
        if not query.personal:
            return scores, evidence
        guests = len(query.liked) + (len(query.given.encoded) if query.given else 0)
        reads_guests = guests > 0 and self._reads_history
        if reads_guests:
            evidence += guests
        lists_of: dict[int, list[int]] = {}
        for n, (user, photos) in enumerate(zip(users.tolist(), evidence.tolist(), strict=True)):
            if photos:
                lists_of.setdefault(user, []).append(n)
        if len(lists_of) >= _BULK and not reads_guests:
            self._in_bulk(scores, users, candidates, evidence > 0)
        else:
            self._one_by_one(scores, lists_of, items, candidates, query)
        if guests and not reads_guests:
            liked = self._index.embeddings(query.liked[-MAX_HISTORY:])
            near = blend.similarity_to(liked, self._index.embeddings(candidates.photos))
            own, new = blend.standardised(np.array([scores, near]), candidates.is_others)
            return own * np.sqrt(evidence[:, None]) + new * np.sqrt(guests), evidence + guests
        return scores, evidence

    def _in_bulk(
        self, scores: FloatArray, users: IntArray, candidates: Candidates, chosen: BoolArray
    ) -> None:
        batch_scorer = self._batch_scorer
        encoded = batch_scorer.gather(self._index.rows[candidates.photos[chosen]])
        mask = candidates.is_others[chosen]
        found = batch_scorer.score(users[chosen], encoded, batch_scorer.tensor(mask)).numpy()
        scores[chosen] = np.where(mask, found, 0)

    def _one_by_one(
        self,
        scores: FloatArray,
        lists_of: dict[int, list[int]],
        items: IntArray,
        candidates: Candidates,
        query: Query,
    ) -> None:
        is_others, item_of = candidates.is_others, items.tolist()
        counts = np.add.reduce(is_others, axis=1, dtype=int).tolist()
        for user, lists in lists_of.items():
            cards = [self._card(item_of[n], is_others, n, counts[n]) for n in lists if counts[n]]
            if cards:
                cells = is_others
                if len(lists) < len(counts):
                    cells = np.zeros_like(is_others)
                    cells[lists] = is_others[lists]
                scores[cells] = self._quick.score(self._profile(user, query), cards)

    def _card(self, item: int, is_others: BoolArray, n: int, count: int) -> quick.Candidates:
        span, first = self._spans[item], self._first_rows[item]
        size = span.stop - span.start
        if count < size:  # The stored terms count the user's own photos among the candidates.
            encoded = self._encoded[self._index.rows[span][is_others[n, :size]]]
            return quick.Candidates(encoded, self._quick.terms(encoded))
        rows = slice(first, first + size) if first >= 0 else self._index.rows[span]
        return quick.Candidates(self._encoded[rows], self._terms[span])

    def _profile(self, user: int, query: Query) -> Any:
        people, is_read = self._batch_scorer.people, self._reads_history
        rows = people.history[user] if user >= 0 and is_read else people.seen[:0]
        if len(query.liked) and is_read:
            rows = np.union1d(rows, self._index.rows[query.liked[-MAX_HISTORY:]])
        history = self._encoded.take(rows, axis=0)
        means = self._item_means.take(people.item.take(rows), axis=0)
        means *= self._trust.take(rows)[:, None]
        if query.given:
            history = np.concatenate([history, query.given.encoded])
            means = np.concatenate([means, np.zeros_like(query.given.encoded)])
        return self._quick.profile(int(self._table_rows[user]), history, means)
