"""Passes a query and its candidates through the steps: score, filter, order, reasons."""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.picks import blend, filters, order
from puelvis.picks.index import MAX_HISTORY, Index
from puelvis.picks.query import NO_PHOTOS, Candidates, Merit, Picks, Query
from puelvis.picks.reasons import Ground, Theirs, nearest_of
from puelvis.picks.scoring import Scoring
from puelvis.picks.threads import for_each
from puelvis.saved.model import SavedModel

STATUSES = ("ok", "unknown item", "no photos by others", "nothing left to show")
_PAGE, _CELLS_OF_A_PAGE = 128, 2**22
"""So many lists go through at once without being grouped by shape, unless that pads too much."""


class Lists(NamedTuple):
    picks: Picks
    is_personal: BoolArray
    status: IntArray
    """Each list's place in STATUSES."""


class Picker:
    def __init__(self, model: SavedModel, index: Index) -> None:
        self._index, self._scoring = index, Scoring(model, index)
        self._same_shot = model.projection.same_shot if model.projection else np.inf
        self._own = index.by_author if model.projection else index.history
        self._own_sizes = np.append(self._own.sizes, 0)
        self._visitors_ground = 0 if model.projection else Ground.CROWD

    def lists(self, users: IntArray, items: IntArray, query: Query) -> Lists:
        """Answer any number of pairs. An unknown user or item is -1."""
        if len(items) == 1 and items[0] >= 0:
            return self._at_once(users, items, query)
        sizes = self._index.by_item.sizes[items]
        if 0 < len(items) <= _PAGE and -1 not in items.tolist():
            longest = max(sizes.tolist())
            cells = len(items) * longest * max(*self._own_sizes[users].tolist(), 16)
            if cells <= _CELLS_OF_A_PAGE:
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

        chunks = self._index.batch_scorer.chunks(users[asked], sizes[asked])
        for_each(answer, [asked[chunk] for chunk in chunks])
        return every

    def _at_once(self, users: IntArray, items: IntArray, query: Query) -> Lists:
        index = self._index
        candidates = index.candidates(users, items)
        scores, evidence = self._scoring.scores(users, items, candidates, query)
        merit = blend.blend(candidates, scores, evidence, query.personal)
        if index.is_flawed is not None:
            merit = order.junk_last(merit, index.is_flawed.take(candidates.photos))
        is_allowed = filters.allowed(candidates, query, index.is_shown)
        chosen, photos, nearest = self._choose(candidates, merit, is_allowed, users, query)

        if not query.personal or len(query.liked) or query.given:
            is_personal = np.full(len(users), query.personal > 0)
        else:
            is_personal = self._scoring.knows.take(users)
        is_pick, for_them = chosen.scores > -np.inf, is_personal[:, None]
        grounds = index.grounds.take(photos) + chosen.varies * Ground.VARIES
        grounds += np.where(
            for_them, merit.suits.take(chosen.cells) * Ground.SUITS, self._visitors_ground
        )
        if len(query.liked):
            grounds += Ground.LIKED * np.isin(nearest, query.liked)
            grounds += Ground.ITSELF_LIKED * np.isin(photos, query.liked)
        status = np.zeros(len(users), int)
        if np.count_nonzero(is_pick) < is_pick.size:
            photos[~is_pick] = -1
            status = np.where(is_pick[:, 0], 0, 2 + candidates.is_others.any(1))
        nearest = np.where(is_pick & for_them, nearest, -1)
        return Lists(Picks(photos, chosen.scores, nearest, grounds), is_personal, status)

    def _choose(
        self,
        candidates: Candidates,
        merit: Merit,
        is_allowed: BoolArray,
        users: IntArray,
        query: Query,
    ) -> tuple[order.Chosen, IntArray, IntArray]:
        """Return the picks, their photos, and the user's nearest photo to each.

        A copy of the user's photo under another item shows only here. Copies are rare, so the picks
        are checked first, and more of the candidates only while some turn up.
        """
        k = depth = min(query.k, is_allowed.shape[1])
        own, embeddings_of = self._own_photos(users, query), self._index.embeddings
        while True:
            chosen = order.choose(candidates, merit, is_allowed, k, query.variety)
            photos = candidates.photos.take(chosen.cells)
            nearest, near = nearest_of(embeddings := embeddings_of(photos), own)
            is_copy = (near > self._same_shot) & (chosen.scores > -np.inf)
            if not np.count_nonzero(is_copy):
                break
            is_allowed.put(chosen.cells[is_copy], False)
            depth *= 8
            lists = np.arange(len(users))[:, None]
            best = lists, np.argsort(np.where(is_allowed, -merit.values, np.inf))[:, :depth]
            near = nearest_of(embeddings_of(candidates.photos[best]), own)[1]
            is_allowed[best] &= near <= self._same_shot
        is_shown = self._index.is_shown
        if is_shown is not None and not is_shown.take(nearest, mode="clip").all():
            nearest, near = nearest_of(embeddings, self._shown(own))
        if len(query.liked):
            liked = query.liked[None, -MAX_HISTORY:]
            nearest_liked, near_liked = nearest_of(
                embeddings, self._shown(Theirs(liked, embeddings_of(liked)))
            )
            nearest = np.where(near_liked > near, nearest_liked, nearest)
        return chosen, photos, nearest

    def _shown(self, theirs: Theirs) -> Theirs:
        """A reason is shown too, so a photo that the site hides cannot be one."""
        if (is_shown := self._index.is_shown) is None:
            return theirs
        is_real = is_shown.take(theirs.photos, mode="clip") | (theirs.photos < 0)
        return theirs._replace(
            is_real=is_real if theirs.is_real is None else is_real & theirs.is_real
        )

    def _own_photos(self, users: IntArray, query: Query) -> Theirs:
        user, *others = set(users.tolist())
        if others:
            photos, is_real = self._own.padded(users)
            theirs = Theirs(photos, self._index.embeddings(photos), is_real)
        else:
            photos = (self._own[user] if user >= 0 else NO_PHOTOS)[None]
            theirs = Theirs(photos, self._index.embeddings(photos))
        if not query.given:
            return theirs
        embeddings = np.broadcast_to(
            query.given.embeddings, (len(photos), *query.given.embeddings.shape)
        )
        numbers = np.broadcast_to(-2 - np.arange(embeddings.shape[1]), embeddings.shape[:2])
        return Theirs(
            np.hstack([photos, numbers]),
            np.hstack([theirs.embeddings, embeddings]),
            np.hstack([is_real, numbers < 0]) if others else None,
        )
