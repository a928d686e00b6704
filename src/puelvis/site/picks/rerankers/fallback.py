"""Leaves no card blank: an empty list gets the best photo that moderation allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.config import Config
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates


class Fallback(Reranker):
    name = "fallback"
    words = ("shown because nothing else is left",)
    speaks_alone = True

    class Options(Config):
        fallback: bool = Field(
            False,
            description="Where no pick is left, return the best photo that moderation allows, "
            "the user's own included.",
        )

    def rerank(self, candidates: Candidates) -> None:
        is_blank = (candidates.open_scores.max(1) == -np.inf) & candidates.is_shown.any(1)
        is_chosen = np.zeros(candidates.photos.shape, bool)
        if is_blank.any():
            # The user's own photo is a smaller evil than one that the caller has ruled out.
            has_wanted = candidates.is_wanted.any(1, keepdims=True)
            pool = np.where(has_wanted, candidates.is_wanted, candidates.is_shown)
            best = np.where(pool, candidates.score, -np.inf).argmax(1)
            is_chosen[is_blank, best[is_blank]] = True
            candidates.force(is_chosen)
        candidates.say(self, is_chosen)
