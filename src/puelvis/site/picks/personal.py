"""Blends the prior with the model's score for the user, as far as the user is known."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans, unit
from puelvis.core.settings import Config
from puelvis.models.batch_scorer import BatchScorer
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, Candidates, GivenPhotos, Share
from puelvis.site.picks.stage import Signal

_MAX_SHORTFALL = 8.0
_SHARPNESS = 8
_CELLS_AT_ONCE = 2**22


class Personal(Signal):
    name = "personal"
    default: float = 0.5
    suits_well: float = 2.0
    """The standardised score of the model above which a photo gains little more."""
    suits_well_per_doubling: float = 0.35
    """That level is lower for small items: it rises by this much as their photos double."""
    straight_from: float = 1.5
    """The penalty for falling short of that level grows linearly beyond this distance."""
    standardises_prior: bool = False
    """Whether the prior is scaled to a standard deviation of 1 within each item."""
    replaces_prior: bool = False
    """Whether the default is 1 until the site adds a signal, as where the prior is `Crowd`."""
    max_history: int = MAX_HISTORY
    """Of a user with more photos, a stable sample is read."""

    class Options(Config):
        personal: Share | None = Field(
            None, description="From the visitor's order (0) to the model's score alone (1)."
        )
        liked: Annotated[list[str], AS_IDS] = Field(
            [], description="Catalogue photos that the user liked."
        )

    def load(self, index: Index) -> bool:
        model, policy = self.model, self.model.policy
        self._scoring = Scoring(model, index, self.max_history)
        rising = self.suits_well_per_doubling * np.log2(index.by_item.sizes + 1)
        self._suits_well = np.minimum(rising, self.suits_well)[:, None]
        if self.replaces_prior and not (policy.boosts or policy.half_life or model.learnt):
            self.default = 1
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return True

    def score(self, candidates: Candidates) -> None:
        request, scoring, users = candidates.request, self._scoring, candidates.pairs.users
        personal = self.default if request.options.personal is None else request.options.personal
        mask, liked = scoring.visible(candidates), request.liked
        if personal:
            scores, evidence = scoring.scores(candidates, mask, liked)
        else:
            scores, evidence = np.zeros(mask.shape), np.zeros(len(users), int)
        if personal and len(liked) and not self.model.scorer.reads_history:
            embeddings = candidates.index.embeddings
            near = similarity_to(embeddings(liked), embeddings(candidates.photos))
            own, new = standardise(np.array([scores, near]), mask)
            scores = own * np.sqrt(evidence[:, None]) + new * np.sqrt(len(liked))
            evidence = evidence + len(liked)
        if not personal or len(liked) or request.given:
            candidates.is_personal = np.full(len(users), personal > 0)
        else:
            candidates.is_personal = scoring.knows.take(users)
        self._blend(candidates, scores, evidence[:, None], mask, personal)

    def _blend(
        self,
        candidates: Candidates,
        scores: FloatArray,
        evidence: IntArray,
        mask: BoolArray,
        personal: float,
    ) -> None:
        if personal == 1:
            candidates.score = np.where(evidence, scores, candidates.score)
            spread = _centre(candidates.score, mask)[1]
            candidates.spread = np.where(spread > 1e-8, spread, 1)
            return
        centred, spread = _centre(np.array([candidates.score, scores]), mask)
        prior = centred[0] / spread[0] if self.standardises_prior else centred[0]
        suiting = centred[1] / spread[1]
        # The gain is concave in the model's score. So that score sorts the list, while the prior
        # decides among the photos at its top.
        bend = min(1.0, 2 * (1 - personal))
        level = self._suits_well.take(candidates.pairs.items, axis=0)
        short = np.minimum(bend * (level - suiting), _MAX_SHORTFALL)
        curved = np.minimum(short, self.straight_from)
        gain = level - (np.exp(curved) * (short - curved + 1) - 1) / bend - prior
        candidates.score = prior + gain * share(evidence, personal)


def share(photos: IntArray, personal: float) -> FloatArray:
    """Return the share of the model's score, given how many photos each user has.

    Its odds are those of `personal`, times n / (n + 1): one photo counts half as much as many.
    """
    return photos * personal / (photos + (1 - personal))


def standardise(values: FloatArray, mask: BoolArray) -> FloatArray:
    centred, spread = _centre(values, mask)
    return centred / spread


def similarity_to(liked: FloatArray, embeddings: FloatArray) -> FloatArray:
    """Stand in for a model that cannot read photos: a soft maximum over the `liked` ones."""
    peaks = np.zeros(embeddings.shape[:-1])
    for span in spans(len(liked), _CELLS_AT_ONCE // peaks.size):
        peaks += np.exp(_SHARPNESS * (unit(embeddings) @ unit(liked[span]).T)).sum(-1)
    return np.log(peaks)


def _centre(values: FloatArray, mask: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the values less the mean of those that count in each list, and their spread."""
    shares = mask.astype(float)
    shares /= np.maximum(np.add.reduce(shares, axis=1, keepdims=True), 1.0)
    centred = values - np.vecdot(values, shares)[..., None]
    return centred, np.sqrt(np.vecdot(centred * shares, centred) + 1e-18)[..., None]


_CACHED_ITEMS = 2**14
_MIN_USERS_FOR_BATCH = 12
"""With this many users, one batched call is cheaper than a call for each."""


class _List(NamedTuple):
    """Some photos of one item, as the scorer takes them."""

    rows: slice | IntArray
    prepared: Any


class Scoring:
    """Gets the model's scores of a batch of candidates."""

    def __init__(self, model: SavedModel, index: Index, max_history: int) -> None:
        self._index, self._batch = index, _with_bounded_histories(index, max_history)
        self._scorer, self._encoded = model.scorer, model.encoded
        votes = model.catalogue["votes"].ne(False) if "votes" in model.catalogue else None
        self._votes = None if votes is None or votes.all() else votes.to_numpy()

        # One entry more, for the stranger, who is user -1.
        everyone = np.append(np.arange(len(index.users)), -1)
        self._table_rows = np.append(self._batch.people.index, -1)
        self.knows = self._batch.knows(everyone)
        photos = np.append(index.history.sizes, 0).clip(1)
        self._evidence = photos * self._batch.needs_no_crowd(everyone)

        self._item_list = lru_cache(_CACHED_ITEMS)(partial(_item_list, index, self._votes))

    def visible(self, candidates: Candidates) -> BoolArray:
        """Return the candidates that the model sees: neither the user's own nor hidden ones."""
        if self._votes is None:
            return candidates.is_by_others
        return candidates.is_by_others & self._votes.take(candidates.photos)

    def scores(
        self, candidates: Candidates, mask: BoolArray, liked: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the scores where `mask` is true, and how many photos each list's user has."""
        users, given = candidates.pairs.users, candidates.request.given
        extra = (len(liked) + (len(given.encoded) if given else 0)) * self._scorer.reads_history
        scores, evidence = np.zeros(mask.shape), self._evidence.take(users) + extra
        is_scored = (evidence > 0) & mask.any(1)
        distinct = set(users[is_scored].tolist())
        if len(distinct) >= _MIN_USERS_FOR_BATCH and not extra:
            encoded = self._batch.gather(self._index.rows[candidates.photos[is_scored]])
            found = self._batch.score(users[is_scored], encoded, mask[is_scored])
            scores[is_scored] = np.where(mask[is_scored], found, 0)
            return scores, evidence
        for user in distinct:
            is_theirs = is_scored & (users == user)
            lists = self._lists(candidates, mask, np.flatnonzero(is_theirs))
            encoded = [self._encoded[rows] for rows, _ in lists]
            who = int(self._table_rows[user]), *self._history(user, liked, given)
            found = self._scorer.score_lists(*who, encoded, [each.prepared for each in lists])
            scores[mask & is_theirs[:, None]] = found
        return scores, evidence

    def _lists(self, candidates: Candidates, mask: BoolArray, lists: IntArray) -> list[_List]:
        """All users who have no photo of an item see the same list, so that one is cached."""
        items, photos, index = candidates.pairs.items.tolist(), candidates.photos, self._index
        has_own = (candidates.is_real != candidates.is_by_others).any(1).tolist()
        return [
            _prepare(index, photos[n][mask[n]]) if has_own[n] else self._item_list(items[n])
            for n in lists.tolist()
        ]

    def _history(
        self, user: int, liked: IntArray, given: GivenPhotos | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the user's encoded photos, and the mean encoded photo of each one's item."""
        people, histories = self._batch.people, self._batch.histories
        rows = people.seen[:0]
        if self._scorer.reads_history:
            rows = people.history[user] if user >= 0 else rows
            rows = np.union1d(rows, self._index.rows[liked]) if len(liked) else rows
        history = self._encoded.take(rows, axis=0)
        means = histories.item_means.take(people.item.take(rows), axis=0)
        means *= histories.trust.take(rows)[:, None]
        if given:
            history = np.concatenate([history, given.encoded])
            means = np.concatenate([means, np.zeros_like(given.encoded)])
        return history, means


def _item_list(index: Index, votes: BoolArray | None, item: int) -> _List:
    photos = index.by_item[item]
    return _prepare(index, photos if votes is None else photos[votes[photos]])


def _prepare(index: Index, photos: IntArray) -> _List:
    rows, model = index.rows[photos], index.model
    # Rows that lie together are read through a view, which saves copying them.
    where = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
    return _List(where, model.scorer.prepare_list(model.encoded[where]))


def _with_bounded_histories(index: Index, limit: int) -> BatchScorer:
    history, scorer = index.history, index.batch_scorer
    if history.sizes.max() <= limit:
        return scorer
    order = np.lexsort((index.column("key")[history.values], history.owners))
    sample = history.values[order][history.positions < limit]
    sampled = Groups.of_sizes(index.rows[sample], history.sizes.clip(max=limit))
    return replace(scorer, people=replace(scorer.people, history=sampled))
