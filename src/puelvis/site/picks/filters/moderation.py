"""Leaves out what the site's rules and conditions hide."""

from __future__ import annotations

from typing import TYPE_CHECKING

from puelvis.site.picks.stage import Filter

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.precompute import ChangedItems


class Hidden(Filter):
    """Its column `votes` keeps hidden photos out of what later stages learn about an item."""

    name = "moderation"

    def precompute(self, items: ChangedItems) -> None:
        votes, is_shown = items.writable("votes", True), items["allowed"] & ~items["avoided"]
        for item in items:
            votes[item.photos] = is_shown[item.photos]

    def load(self, index: Index) -> bool:
        if index.is_shown is None:
            return False
        self._is_shown = index.is_shown
        return True

    def filter(self, candidates: Candidates) -> None:
        is_shown = candidates.is_real & self._is_shown.take(candidates.photos)
        candidates.is_shown = candidates.is_wanted = candidates.is_allowed = is_shown
