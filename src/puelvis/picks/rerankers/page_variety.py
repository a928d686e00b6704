"""Keeps the covers of one page from all showing the same thing."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.section import Section
from puelvis.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.picks.candidates import Candidates

_CARDS_IN_VIEW = 60


class PageVariety(Reranker):
    """Each card pays for resembling the covers before it, so the first cards keep their best."""

    name = "page_variety"
    words = ("unlike the covers before it",)
    cost: float = 6.0
    """At a `page_variety` of 1, the most that a photo pays, in standard deviations."""
    threshold: float = 0.1
    """Covers that are less similar than this do not count."""
    saturates_at: float = 1.0
    """The sum of similarities at which a photo pays three quarters of the cost."""

    class Options(Section):
        page_variety: float = Field(
            0,
            ge=0,
            le=1,
            description="How far the covers of one user's pairs avoid each other, from 0 to 1.",
        )

    def rerank(self, candidates: Candidates) -> None:
        pairs, scores = candidates.pairs, candidates.open_scores
        subjects = candidates.index.subjects.of(candidates.content)
        costs = np.broadcast_to(candidates.spread, (len(scores), 1))[:, 0]
        costs = costs * (self.cost * candidates.options.page_variety)
        is_settled = np.zeros(len(scores), bool)
        if candidates.is_forced is not None:
            is_settled = candidates.is_forced.any(1)
        firsts = scores.argmax(1)
        for n, place in enumerate(pairs.places.tolist()):
            covers = candidates.request.page.setdefault((self, pairs.user_ids[place]), {})
            while covers and next(reversed(covers)) >= place:  # Left by an earlier try.
                covers.popitem()
            if covers and not is_settled[n]:
                before = list(islice(reversed(covers.values()), _CARDS_IN_VIEW))
                alike = np.maximum(subjects[n] @ np.array(before).T - self.threshold, 0).sum(1)
                firsts[n] = (scores[n] - costs[n] * np.tanh(alike / self.saturates_at)).argmax()
            if scores[n, firsts[n]] > -np.inf:
                covers[place] = subjects[n, firsts[n]].copy()
        candidates.say(self, candidates.put_first(firsts))
