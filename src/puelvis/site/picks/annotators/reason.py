"""Names the user's own or liked photo that is most like each pick."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.own_photos import OwnPhotos
from puelvis.site.picks.stage import Annotator

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates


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
