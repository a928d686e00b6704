"""Makes a pinned photo its item's cover for everybody, its own author too."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index


class Pins(Reranker):
    """Moderation outranks a pin, and so do a request's `exclude` and `among`."""

    name = "pins"
    words = ("pinned by the site",)
    speaks_alone = True

    def load(self, index: Index) -> bool:
        return bool(index.column("pinned").any())

    def rerank(self, candidates: Candidates) -> None:
        pinned = candidates.column("pinned") * candidates.is_wanted
        if np.count_nonzero(pinned):
            is_latest = (pinned == pinned.max(1, keepdims=True)) & (pinned > 0)
            candidates.force(is_latest)
            top = candidates.open_scores.max(1, keepdims=True) + candidates.spread
            candidates.score = np.where(is_latest, top, candidates.score)
            candidates.say(self, is_latest)
