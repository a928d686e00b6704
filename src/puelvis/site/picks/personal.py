"""Blends the prior with the model's score for the user, as far as the user is known."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans
from puelvis.core.config import Config
from puelvis.geometry.projection import unit
from puelvis.models import quick
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, GivenPhotos
from puelvis.site.picks.stage import Signal

if TYPE_CHECKING:
    from puelvis.models.batch_scorer import BatchScorer
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.stage import ChangedItems

_MAX_SHORTFALL = 8.0
_SHARPNESS = 8
_CELLS_AT_ONCE = 2**22
_CLEARLY_SUITS = 1.0


class Personal(Signal):
    name = "personal"
    words = ("suits their taste",)
    default: float = 0.5
    suits_well: float = 2.0
    """The standardised score of the model above which a photo gains little more."""
    suits_well_per_doubling: float = 0.35
    """That level is lower for small items: it rises by this much as their photos double."""
    straight_from: float = 1.5
    """The penalty for falling short of that level grows linearly beyond this distance."""
    standardises_prior: bool = False
    """Whether the prior is scaled to a standard deviation of 1 within each item."""

    class Options(Config):
        personal: float | None = Field(
            None,
            ge=0,
            le=1,
            description="From the visitor's order (0) to the model's score alone (1).",
        )
        liked: Annotated[list[str], AS_IDS] = Field(
            [],
            description="Catalogue photos that the user liked.",
            json_schema_extra={"max_items": 1000},
        )

    def precompute(self, items: ChangedItems) -> None:
        """Store the part of the scorer's work on each item that is the same for every user."""
        scorer, encoded = quick.quick_scorer(self.model.scorer), self.model.encoded.numpy()
        width = scorer.terms(encoded[:1]).shape[1]
        columns = [items.writable(f"term_{n}", np.float32(0)) for n in range(width)]
        for item in items if columns else ():
            if len(photos := np.sort(item.photos[item["votes"]])):
                terms = scorer.terms(encoded[items["row"][photos]])
                for column, values in zip(columns, terms.T, strict=True):
                    column[photos] = values

    def load(self, index: Index) -> bool:
        model, policy = self.model, self.model.policy
        self._scoring = Scoring(model, index)
        rising = self.suits_well_per_doubling * np.log2(index.by_item.sizes + 1)
        self._suits_well = np.minimum(rising, self.suits_well)[:, None]
        if not (model.projection or policy.boosts or policy.half_life or model.learnt):
            self.default = 1  # Its prior is only a mean of the same scores.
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
        suits = self._blend(candidates, scores, evidence[:, None], mask, personal)
        candidates.say(self, suits & candidates.is_personal[:, None])

    def _blend(
        self,
        candidates: Candidates,
        scores: FloatArray,
        evidence: IntArray,
        mask: BoolArray,
        personal: float,
    ) -> BoolArray:
        """Set the score, and return the candidates for which taste is the strongest reason."""
        if personal == 1:
            candidates.score = np.where(evidence, scores, candidates.score)
            centred, spread = _centre(candidates.score, mask)
            candidates.spread = np.where(spread > 1e-8, spread, 1)
            return centred > _CLEARLY_SUITS * spread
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
        return (gain > 0) & (suiting > _CLEARLY_SUITS)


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


_MIN_USERS_FOR_BATCH = 12
"""With this many users, one batched call is cheaper than a call for each."""


class Scoring:
    """Gets the model's scores of a batch of candidates."""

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

    def visible(self, candidates: Candidates) -> BoolArray:
        """Return the candidates that the model sees: neither the user's own nor hidden ones."""
        if self._votes is None:
            return candidates.is_by_others
        return candidates.is_by_others & self._votes.take(candidates.photos)

    def scores(
        self, candidates: Candidates, mask: BoolArray, liked: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the scores, and from how many photos each list's user is known."""
        users, given = candidates.pairs.users, candidates.request.given
        scores, evidence = np.zeros(mask.shape), self._evidence.take(users)
        extra = (len(liked) + (len(given.encoded) if given else 0)) * self._reads_history
        if extra:
            evidence += extra
        lists_of: dict[int, list[int]] = {}
        for n, (user, photos) in enumerate(zip(users.tolist(), evidence.tolist(), strict=True)):
            if photos:
                lists_of.setdefault(user, []).append(n)
        if len(lists_of) >= _MIN_USERS_FOR_BATCH and not extra:
            chosen = evidence > 0
            encoded = self._bulk.gather(self._index.rows[candidates.photos[chosen]])
            found = self._bulk.score(users[chosen], encoded, self._bulk.tensor(mask[chosen]))
            scores[chosen] = np.where(mask[chosen], found.numpy(), 0)
            return scores, evidence
        items, sizes = candidates.pairs.items.tolist(), np.add.reduce(mask, 1, int).tolist()
        for user, lists in lists_of.items():
            if photos := [
                self._item_photos(items[n], mask, n, sizes[n]) for n in lists if sizes[n]
            ]:
                cells = mask
                if len(lists) < len(sizes):
                    cells = np.zeros_like(mask)
                    cells[lists] = mask[lists]
                scores[cells] = self._quick.score(self._profile(user, liked, given), photos)
        return scores, evidence

    def _item_photos(self, item: int, mask: BoolArray, n: int, count: int) -> quick.ItemPhotos:
        span, first = self._spans[item], self._first_rows[item]
        size = span.stop - span.start
        if count < size:
            chosen = mask[n, :size]
            encoded = self._encoded[self._index.rows[span][chosen]]
            # The stored terms count the user's own photos among the candidates.
            is_stored = count == self._voters[item]
            terms = self._terms[span][chosen] if is_stored else self._quick.terms(encoded)
            return quick.ItemPhotos(encoded, terms)
        rows = slice(first, first + size) if first >= 0 else self._index.rows[span]
        return quick.ItemPhotos(self._encoded[rows], self._terms[span])

    def _profile(self, user: int, liked: IntArray, given: GivenPhotos | None) -> Any:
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
