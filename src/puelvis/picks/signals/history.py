"""Prefers photos that show what the visitor viewed, saved, booked or liked."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray
from puelvis.core.section import Section
from puelvis.geometry.projection import unit
from puelvis.picks.request import AS_IDS, MAX_HISTORY, Id, Request
from puelvis.picks.stage import STANDS_OUT, Signal

if TYPE_CHECKING:
    from puelvis.picks.candidates import Candidates
    from puelvis.picks.index import Index

_ITEMS_KEPT, _PHOTOS_READ = 2**16, 512


class Visit(Section):
    """An item with a weight, such as 1 for a view and 3 for a booking."""

    item: Id
    weight: float = Field(1, ge=0, le=1e9)


class History(Signal):
    """This is about content and not a photographer's style, so the model's score has no part."""

    name = "history"
    words = ("like places they have looked at", "like what they liked")
    weight: float = 4.0
    liked_weight: float = 1.0
    """A liked photo counts as so many visits."""
    doubt: float = 1.0
    """So many visits to nothing in particular are added, so that one stray item does little."""
    threshold: float = 1.0
    """In standard deviations of the catalogue. A card without such a photo keeps its cover."""

    class Options(Section):
        history: Annotated[list[str | Visit], AS_IDS] = Field(
            [],
            description="Items that the visitor viewed, saved or booked.",
            json_schema_extra={"max_items": 1000},
        )

    def load(self, index: Index) -> bool:
        projection = self.model.projection
        self._spreads = projection.spreads if projection else np.float32(1)

        @lru_cache(_ITEMS_KEPT)
        def subject(item: int) -> FloatArray:
            photos = index.only_shown(index.by_item[item])
            photos = photos[:: len(photos) // _PHOTOS_READ + 1]
            return unit(index.content(photos).sum(0) * self._spreads)

        self._subject = subject
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return "history" in options or ("liked" in options and self.liked_weight > 0)

    def score(self, candidates: Candidates) -> None:
        request = candidates.request
        if request.options.personal == 0:
            return
        direction, strength, is_visits = request.once(self, lambda: self._interest(request))
        if strength:
            above = np.maximum(candidates.content @ direction - self.threshold, 0)
            part = np.tanh(above / 2) * (2 * strength * self.weight)
            candidates.score = candidates.score + part * candidates.spread
            candidates.say(self, part > 2 * STANDS_OUT, 0 if is_visits else 1)
            candidates.is_personal = np.ones(len(part), bool)

    def _interest(self, request: Request) -> tuple[FloatArray, float, bool]:
        """Return what the visits have in common, how surely, and whether there are any."""
        index, weight_of = request.index, dict[int, float]()
        for visit in request.options.history[-MAX_HISTORY:]:
            item, weight = (visit, 1) if isinstance(visit, str) else (visit.item, visit.weight)
            if weight and (number := index.item_number(item)) >= 0:
                weight_of[number] = weight_of.get(number, 0) + weight
        liked = request.liked if self.liked_weight else request.liked[:0]
        if not (weight_of or len(liked)):
            return np.empty(0), 0, False
        subjects = np.vstack([*map(self._subject, weight_of), index.content(liked) * self._spreads])
        weights = np.array([*weight_of.values(), *[self.liked_weight] * len(liked)], np.float32)
        # However large its weight, one item is one piece of evidence.
        weights /= max(weights.max(), 1)
        common = weights @ unit(subjects)
        length = float(np.linalg.norm(common))
        direction = unit(common) * np.float32(len(common) ** 0.5)
        return direction, length / (weights.sum() + self.doubt), bool(weight_of)
