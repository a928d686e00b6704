"""Adds what the site's own feedback has taught: a shared taste, and some users' own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import STANDS_OUT, Signal, item_mean

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import BoolArray, FloatArray
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

REWEIGHED = ("appeal", "typicality", "crowd")
"""The built-in signals that feedback may overrule. What the site has asked for stays."""


class Feedback(Signal):
    name = "feedback"
    words = ("favoured by the site's feedback", "like the photos that they preferred")

    def load(self, index: Index) -> bool:
        self._users = {user: n for n, user in enumerate(users_with_taste(self.model))}
        return bool(self.model.learnt)

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        if not self.model.learnt:
            return None
        parts = reweighed_parts(self.model, photos)
        self._total = photos["feedback"].to_numpy(float) + parts @ self.model.learnt["signals"]
        return self._total - parts.sum(1)

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        """A photo that feedback has only lifted from last to middling is no favourite."""
        lift, lead = (v - item_mean(photos, v) for v in (values, self._total))
        return [(lift > STANDS_OUT) & (lead > STANDS_OUT), np.zeros(len(values), bool)]

    def is_used(self, options: frozenset[str]) -> bool:
        return bool(self._users)

    def score(self, candidates: Candidates) -> None:
        from puelvis.io.ids import match_id  # It imports pandas, and --help must not.

        names, known = candidates.user_ids, self._users
        numbers = {name: known.get(match_id(name, known), -1) for name in set(names)}
        if max(numbers.values()) < 0 or candidates.options.personal == 0:
            return
        users = np.array([numbers[name] for name in names])
        tastes = self.model.learnt["tastes"][users] * (users >= 0)[:, None]
        values = np.vecdot(candidates.index.embeddings(candidates.photos), tastes[:, None])
        counts = candidates.is_shown
        values = values - (np.vecdot(values, counts) / counts.sum(1).clip(1))[:, None]
        candidates.score = candidates.score + values * (self.weight * candidates.spread)
        candidates.is_personal = candidates.is_personal | (users >= 0)
        candidates.say(self, values > STANDS_OUT, 1)


def users_with_taste(model: SavedModel) -> list[str]:
    """Return the user of each row of `model.learnt["tastes"]`."""
    return json.loads(model.learnt["users"].tobytes()) if model.learnt else []


def reweighed_parts(model: SavedModel, photos: pd.DataFrame) -> FloatArray:
    """Return the weighted part of each of REWEIGHED, shape (photos, signals)."""
    from puelvis.site.picks.prior import fixed_values  # These two import this file.
    from puelvis.site.picks.stages import stages_of

    parts = np.zeros((len(photos), len(REWEIGHED)))
    stages = [stage for stage in stages_of(model) if stage.name in REWEIGHED]
    for signal, values in fixed_values(stages, photos).items():
        parts[:, REWEIGHED.index(signal.name)] = signal.weight * values
    return parts
