"""Gives each pick its width and height in pixels, where they were measured."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import Annotator

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index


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
