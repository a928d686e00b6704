"""Passes a query and its candidates through the steps: score, filter, order, reasons."""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.explainer.index import Index
from puelvis.explainer.model import SavedModel
from puelvis.explainer.scoring import Scoring
from puelvis.explainer.threads import for_each
from puelvis.ranking import blend, filters, order, reasons
from puelvis.ranking.query import Candidates, Merit, Picks, Query
from puelvis.ranking.reasons import Ground

STATUSES = ("ok", "unknown item", "no photos by others", "nothing left to show")
_PAGE, _CELLS_OF_A_PAGE = 128, 2**22
"""So many lists go through at once without being grouped by shape, unless that pads too much."""


class Lists(NamedTuple):
    picks: Picks
    is_personal: BoolArray
    status: IntArray
    """Each list's place in STATUSES."""


class _Theirs(NamedTuple):
    """The photos of each list's user, shape (lists, photos), or (1, photos) if all share one."""

    photos: IntArray
    looks: FloatArray
    is_real: BoolArray


class Picker:
    def __init__(self, model: SavedModel, index: Index) -> None:
        self._index, self._scoring = index, Scoring(model, index)
        self._same_shot = model.space.same_shot if model.space else np.inf
        self._own = index.by_author if model.space else index.history
        self._own_sizes = np.append(self._own.sizes, 0)
        self._visitors_ground = 0 if model.space else Ground.CROWD

    def lists(self, users: IntArray, items: IntArray, query: Query) -> Lists:
        """Answer any number of pairs. An unknown user or item is -1."""
        sizes = self._index.by_item.sizes[items]
        if 0 < len(items) <= _PAGE and -1 not in items.tolist():
            longest = max(sizes.tolist())
            cells = len(items) * longest * max(*self._own_sizes[users].tolist(), 16)
            if cells <= _CELLS_OF_A_PAGE or len(items) == 1:
                return self._at_once(users, items, query)
        asked = np.flatnonzero(items >= 0)
        shape = len(items), min(query.k, sizes[asked].max(initial=1))
        picks = Picks(*(np.full(shape, blank) for blank in (-1, np.nan, -1, 0)))
        every = Lists(picks, np.zeros(len(items), bool), np.ones(len(items), int))

        def answer(rows: IntArray) -> None:
            found = self._at_once(users[rows], items[rows], query)
            every.is_personal[rows], every.status[rows] = found.is_personal, found.status
            for whole, part in zip(picks, found.picks, strict=True):
                whole[rows, : part.shape[1]] = part

        chunks = self._index.ranker.chunks(users[asked], sizes[asked])
        for_each(answer, [asked[chunk] for chunk in chunks])
        return every

    def _at_once(self, users: IntArray, items: IntArray, query: Query) -> Lists:
        index = self._index
        candidates = index.candidates(users, items)
        scores, evidence = self._scoring.scores(users, items, candidates, query)
        merit = blend.blend(candidates, scores, evidence, query.personal)
        if index.is_flawed is not None:
            merit = order.junk_last(merit, index.is_flawed[candidates.photos])
        is_allowed = filters.allowed(candidates, query, index.is_shown)
        chosen, nearest = self._choose(candidates, merit, is_allowed, users, query)

        cells = np.arange(len(users))[:, None], chosen.places
        is_pick = chosen.scores > -np.inf
        photos = np.where(is_pick, candidates.photos[cells], -1)
        has_guests = len(query.liked) > 0 or query.given is not None
        is_personal = (self._scoring.knows[users] | has_guests) & (query.personal > 0)
        nearest = np.where(is_pick & is_personal[:, None], nearest, -1)
        grounds = index.grounds[photos] + np.where(
            is_personal[:, None], merit.suits[cells] * Ground.SUITS, self._visitors_ground
        )
        grounds += chosen.varies * Ground.VARIES
        if len(query.liked):
            grounds += Ground.LIKED * np.isin(nearest, query.liked)
            grounds += Ground.ITSELF_LIKED * np.isin(photos, query.liked)
        has_others = np.logical_or.reduce(candidates.is_others, axis=1)
        status = np.where(is_pick[:, 0], 0, 2 + has_others)
        return Lists(Picks(photos, chosen.scores, nearest, grounds), is_personal, status)

    def _choose(
        self,
        candidates: Candidates,
        merit: Merit,
        is_allowed: BoolArray,
        users: IntArray,
        query: Query,
    ) -> tuple[order.Chosen, IntArray]:
        """Return the picks, and the user's nearest photo to each.

        A copy of the user's photo under another item shows only here. Copies are rare, so the picks
        are checked first, and more of the candidates only while some turn up.
        """
        lists, depth = np.arange(len(users))[:, None], query.k
        k, own = min(query.k, is_allowed.shape[1]), self._own_photos(users, query)
        while True:
            chosen = order.choose(candidates, merit, is_allowed, k, query.variety)
            places = chosen.places
            looks = self._index.looks(candidates.photos[lists, places])
            nearest, near = self._nearest(looks, own)
            is_copy = (near > self._same_shot) & (chosen.scores > -np.inf)
            if not np.count_nonzero(is_copy):
                break
            depth *= 8
            best = np.argsort(np.where(is_allowed, -merit.values, np.inf))[:, :depth]
            best = np.hstack([places, best])
            near = self._nearest(self._index.looks(candidates.photos[lists, best]), own)[1]
            is_allowed[lists, best] &= near <= self._same_shot
            is_allowed[is_copy.nonzero()[0], places[is_copy]] = False
        if len(query.liked):
            liked = query.liked[None]
            theirs = _Theirs(liked, self._index.looks(liked), np.ones(liked.shape, bool))
            nearest_liked, near_liked = self._nearest(looks, theirs)
            nearest = np.where(near_liked > near, nearest_liked, nearest)
        return chosen, nearest

    def _own_photos(self, users: IntArray, query: Query) -> _Theirs:
        if len(set(users.tolist())) == 1:
            photos = (self._own[users[0]] if users[0] >= 0 else users[:0])[None]
            is_real = photos >= 0
        else:
            photos, is_real = self._own.padded(users)
        looks = self._index.looks(photos)
        if query.given:
            given = np.broadcast_to(query.given.looks, (len(photos), *query.given.looks.shape))
            numbers = np.broadcast_to(-2 - np.arange(given.shape[1]), given.shape[:2])
            photos, looks = np.hstack([photos, numbers]), np.hstack([looks, given])
            is_real = np.hstack([is_real, numbers < 0])
        return _Theirs(photos, looks, is_real)

    @staticmethod
    def _nearest(looks: FloatArray, theirs: _Theirs) -> tuple[IntArray, FloatArray]:
        if not theirs.photos.size:
            return np.full(looks.shape[:2], -1), np.full(looks.shape[:2], -np.inf)
        places, near = reasons.nearest_of(looks, theirs.looks, theirs.is_real)
        photos = theirs.photos[np.arange(len(theirs.photos))[:, None], places]
        return np.where(near > -np.inf, photos, -1), near
