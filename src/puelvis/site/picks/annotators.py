"""The annotators, which add fields to each pick."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.own_photos import OwnPhotos
from puelvis.site.picks.stage import Annotator

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index


class Reason(Annotator):
    name = "reason"
    words = ("they liked it",)

    def annotate(self, candidates: Candidates) -> None:
        index, own, photos = candidates.index, candidates.own, candidates.picks["photo"]
        assert own
        nearest, near = candidates.nearest_own
        # A reason is shown too, so a photo that the site hides cannot be one.
        is_shown = index.is_shown
        if is_shown is not None and not is_shown.take(nearest, mode="clip").all():
            shown = own.only(is_shown.take(own.photos, mode="clip") | (own.photos < 0))
            nearest, near = shown.nearest(index.embeddings(photos))
        for_them = candidates.is_personal[:, None]
        if len(liked := candidates.request.liked):
            theirs = OwnPhotos(liked[None], index.embeddings(liked[None]))
            nearest_liked, near_liked = theirs.nearest(index.embeddings(photos))
            nearest = np.where(near_liked > near, nearest_liked, nearest)
            candidates.say(self, np.isin(candidates.photos, liked) & for_them)
        candidates.picks["reason"] = np.where(candidates.is_pick & for_them, nearest, -1)


class Dimensions(Annotator):
    name = "size"

    def load(self, index: Index) -> bool:
        # As objects, an unknown side is None. Few distinct numbers occur, so they are shared.
        sides = np.array([index.column("width"), index.column("height")])
        if not sides.any():
            return False
        self._sides = np.array([None, *range(1, sides.max() + 1)], object)[sides]
        return True

    def annotate(self, candidates: Candidates) -> None:
        picks = candidates.picks
        picks["width"], picks["height"] = self._sides.take(picks["photo"], axis=1)
