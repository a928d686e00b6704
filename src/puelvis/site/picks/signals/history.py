"""Prefers photos that show what the visitor viewed, saved, booked or liked."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray
from puelvis.core.config import Config
from puelvis.geometry.projection import unit
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, Id, Request
from puelvis.site.picks.stage import STANDS_OUT, Signal

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

_ITEMS_KEPT, _PHOTOS_READ = 2**16, 512
_CLEARLY_ALIKE = 1.75


class Visit(Config):
    """An item with a weight, such as 1 for a view and 3 for a booking."""

    item: Id
    weight: float = Field(1, ge=0, le=1e9)


class History(Signal):
    """This is about content and not a photographer's style, so the model's score has no part."""

    name = "history"
    words = ("like places they have looked at", "like what they liked")
    weight: float = 44.0
    liked_weight: float = 2.0
    """A liked photo counts as so many visits."""
    doubt: float = 3.0
    """So many visits to nothing in particular are added, so that one stray item does little."""
    threshold: float = 1.5
    """In standard deviations, and divided by the visits: how well a photo must match to gain."""
    beside_query: float = 0.25
    """What is left of the weight during a search, which says more surely what they want."""

    class Options(Config):
        history: Annotated[list[str | Visit], AS_IDS] = Field(
            [],
            description="Items that the visitor viewed, saved or booked.",
            json_schema_extra={"max_items": 1000},
        )

    def load(self, index: Index) -> bool:
        @lru_cache(_ITEMS_KEPT)
        def subject(item: int) -> FloatArray:
            photos = index.only_shown(index.by_item[item])
            photos = photos[:: len(photos) // _PHOTOS_READ + 1]
            return unit(index.subjects.of(index.content(photos)).sum(0))

        self._subject = subject
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return "history" in options or ("liked" in options and self.liked_weight > 0)

    def score(self, candidates: Candidates) -> None:
        request, subjects = candidates.request, candidates.index.subjects
        if request.options.personal == 0:
            return
        common, visits, has_items = request.once(self, lambda: self._interest(request))
        if visits:
            strength = float(
                self.weight * (common @ common) * (visits / (visits + self.doubt)) ** 2
            )
            strength *= self.beside_query if "query" in request.names else 1
            threshold = self.threshold / min(visits, self.doubt)
            subject = request.once(subjects, lambda: subjects.expanded(common))
            alike = subjects.similarity(candidates, subject)
            above = np.maximum(alike - threshold, 0)
            candidates.score = candidates.score + above * (strength * candidates.spread)
            is_reason = (alike > _CLEARLY_ALIKE) & (above * strength > STANDS_OUT)
            candidates.say(self, is_reason, 0 if has_items else 1)
            candidates.is_personal = np.ones(len(above), bool)

    def _interest(self, request: Request) -> tuple[FloatArray, float, bool]:
        """Return the mean subject, the effective number of visits, and whether any is an item."""
        index, weight_of = request.index, dict[int, float]()
        for visit in request.options.history[-MAX_HISTORY:]:
            item, weight = (visit, 1) if isinstance(visit, str) else (visit.item, visit.weight)
            if weight and (number := index.item_number(item)) >= 0:
                weight_of[number] = weight_of.get(number, 0) + weight
        subjects, weights = [*map(self._subject, weight_of)], [*weight_of.values()]
        if self.liked_weight and len(liked := request.liked):
            subjects += [*index.subjects.of(index.content(liked))]
            weights += [self.liked_weight] * len(liked)
        if not weights:
            return np.empty(0), 0, False
        shares = np.array(weights) / sum(weights)
        common = shares.astype(np.float32) @ np.array(subjects)
        # However large its weight, one item is one piece of evidence.
        visits = min(float(1 / (shares @ shares)), sum(weights))
        return common, visits + max(self.liked_weight - 1, 0) * len(request.liked), bool(weight_of)
