"""Gets the model's scores for lists of candidates: in NumPy for a request, in bulk for a table."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.models import quick
from puelvis.site.picks.request import MAX_HISTORY, Given

if TYPE_CHECKING:
    from puelvis.models.batch_scorer import BatchScorer
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.precompute import ChangedItems

_BULK = 12
"""From so many users on, one pass through torch is cheaper than a call for each."""


def precompute_terms(items: ChangedItems) -> None:
    """Store what the scorer needs of each item, whoever asks."""
    scorer, encoded = quick.quick_scorer(items.model.scorer), items.model.encoded.numpy()
    width = scorer.terms(encoded[:1]).shape[1]
    columns = [items.writable(f"term_{n}", np.float32(0)) for n in range(width)]
    for item in items if columns else ():
        if len(photos := np.sort(item.photos[item["votes"]])):
            terms = scorer.terms(encoded[items["row"][photos]])
            for column, values in zip(columns, terms.T, strict=True):
                column[photos] = values


class Scoring:
    def __init__(self, model: SavedModel, index: Index) -> None:
        self._index, self._bulk = index, _with_bounded_histories(model, index)
        self._quick = quick.quick_scorer(model.scorer)
        self._reads_history = model.scorer.reads_history
        self._encoded, catalogue = model.encoded.numpy(), model.catalogue
        self._terms = np.ascontiguousarray(catalogue.filter(regex="^term_"), np.float32)
        histories = self._bulk.histories
        self._item_means, self._trust = histories.item_means.numpy(), histories.trust.numpy()
        votes = catalogue["votes"].ne(False).to_numpy() if "votes" in catalogue else None
        self._votes = None if votes is None or votes.all() else votes
        self._voters: list[int] = np.bincount(index.item, self._votes).astype(int).tolist()

        # One entry more, for the stranger, who is user -1.
        everyone = np.append(np.arange(len(index.users)), -1)
        self._table_rows = np.append(self._bulk.people.index, -1)
        self.knows = self._bulk.knows(everyone)
        photos = np.append(index.history.sizes, 0).clip(1)
        self._evidence = photos * self._bulk.needs_no_crowd(everyone)

        starts, ends = index.by_item.offsets[:-1], index.by_item.offsets[1:]
        self._spans = list(map(slice, starts.tolist(), ends.tolist()))
        breaks = np.append(0, np.cumsum(np.diff(index.rows) != 1))
        first_rows = np.where(breaks[starts] == breaks[ends - 1], index.rows[starts], -1)
        self._first_rows: list[int] = first_rows.tolist()
        """Where each item's encoded photos start, if they lie together; else -1."""

    def counts(self, candidates: Candidates) -> BoolArray:
        """Return the candidates that the model sees: neither the user's own nor hidden ones."""
        if self._votes is None:
            return candidates.is_others
        return candidates.is_others & self._votes.take(candidates.photos)

    def scores(
        self, candidates: Candidates, counts: BoolArray, liked: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the scores, and from how many photos each list's user is known."""
        users, given = candidates.pairs.users, candidates.request.given
        scores, evidence = np.zeros(counts.shape), self._evidence.take(users)
        guests = (len(liked) + (len(given.encoded) if given else 0)) * self._reads_history
        if guests:
            evidence += guests
        lists_of: dict[int, list[int]] = {}
        for n, (user, photos) in enumerate(zip(users.tolist(), evidence.tolist(), strict=True)):
            if photos:
                lists_of.setdefault(user, []).append(n)
        if len(lists_of) >= _BULK and not guests:
            chosen = evidence > 0
            encoded = self._bulk.gather(self._index.rows[candidates.photos[chosen]])
            found = self._bulk.score(users[chosen], encoded, self._bulk.tensor(counts[chosen]))
            scores[chosen] = np.where(counts[chosen], found.numpy(), 0)
            return scores, evidence
        items, sizes = candidates.pairs.items.tolist(), np.add.reduce(counts, 1, int).tolist()
        for user, lists in lists_of.items():
            if cards := [self._card(items[n], counts, n, sizes[n]) for n in lists if sizes[n]]:
                cells = counts
                if len(lists) < len(sizes):
                    cells = np.zeros_like(counts)
                    cells[lists] = counts[lists]
                scores[cells] = self._quick.score(self._profile(user, liked, given), cards)
        return scores, evidence

    def _card(self, item: int, counts: BoolArray, n: int, count: int) -> quick.ItemPhotos:
        span, first = self._spans[item], self._first_rows[item]
        size = span.stop - span.start
        if count < size:
            chosen = counts[n, :size]
            encoded = self._encoded[self._index.rows[span][chosen]]
            # The stored terms count the user's own photos among the candidates.
            is_stored = count == self._voters[item]
            terms = self._terms[span][chosen] if is_stored else self._quick.terms(encoded)
            return quick.ItemPhotos(encoded, terms)
        rows = slice(first, first + size) if first >= 0 else self._index.rows[span]
        return quick.ItemPhotos(self._encoded[rows], self._terms[span])

    def _profile(self, user: int, liked: IntArray, given: Given | None) -> Any:
        people, is_read = self._bulk.people, self._reads_history
        rows = people.history[user] if user >= 0 and is_read else people.seen[:0]
        if len(liked) and is_read:
            rows = np.union1d(rows, self._index.rows[liked])
        history = self._encoded.take(rows, axis=0)
        means = self._item_means.take(people.item.take(rows), axis=0)
        means *= self._trust.take(rows)[:, None]
        if given:
            history = np.concatenate([history, given.encoded])
            means = np.concatenate([means, np.zeros_like(given.encoded)])
        return self._quick.profile(int(self._table_rows[user]), history, means)


def _with_bounded_histories(model: SavedModel, index: Index) -> BatchScorer:
    history, scorer = index.history, index.scorer_of_known
    if model.embeddings is None or history.sizes.max() <= MAX_HISTORY:
        return scorer
    order = np.lexsort((index.column("key")[history.values], history.owners))
    sample = history.values[order][history.positions < MAX_HISTORY]
    sampled = Groups.of_sizes(index.rows[sample], history.sizes.clip(max=MAX_HISTORY))
    return replace(scorer, people=replace(scorer.people, history=sampled))
