"""Keeps the covers of one page from all showing the same thing."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.config import Config
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates

_CARDS_IN_VIEW = 60


class PageVariety(Reranker):
    """Each card pays for resembling the covers before it, so the first cards keep their best."""

    name = "page_variety"
    words = ("unlike the covers before it",)
    cost: float = 72.0
    """At a `page_variety` of 1: a photo's cost, for its mean similarity to the earlier covers."""
    first_cards: float = 2.0
    """After so many cards, a quarter of the cost applies."""
    repeats_above: float = 0.05
    """A usual cover that is less similar to each earlier one repeats nothing, and stays."""

    class Options(Config):
        page_variety: float = Field(
            0,
            ge=0,
            le=1,
            description="How far the covers of one user's pairs avoid each other, from 0 to 1.",
        )

    def rerank(self, candidates: Candidates) -> None:
        pairs, scores = candidates.pairs, np.where(candidates.contenders, candidates.score, -np.inf)
        subjects = candidates.index.subjects.of(candidates.content)
        costs = np.broadcast_to(candidates.spread, (len(scores), 1))[:, 0]
        costs = costs * (self.cost * candidates.options.page_variety**2)
        firsts = scores.argmax(1)
        for n, place in enumerate(pairs.places.tolist()):
            covers = candidates.request.page.setdefault((self, candidates.user_ids[n]), {})
            while covers and next(reversed(covers)) >= place:  # Left by an earlier try.
                covers.popitem()
            usual = firsts[n]
            if before := list(islice(reversed(covers.values()), _CARDS_IN_VIEW)):
                earlier = np.array(before)
                if (earlier @ subjects[n, usual]).max() > self.repeats_above:
                    alike = subjects[n] @ earlier.mean(0)
                    cost = costs[n] * (len(before) / (len(before) + self.first_cards)) ** 2
                    firsts[n] = (scores[n] - cost * alike).argmax()
            # Its usual cover counts too, or the page's common dish would soon come back.
            covers[place] = (subjects[n, firsts[n]] + subjects[n, usual]) / 2
        candidates.say(self, candidates.put_first(firsts))
