"""Prefers newer photos, where the site has given a half-life."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import STANDS_OUT, Signal, item_mean

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import BoolArray, FloatArray

_DAY = 86_400


class Recency(Signal):
    name = "recency"
    words = ("recent", "among the item's newest")
    max_half_lives: float = 6.0
    """Each half-life of age costs one standard deviation, up to so many."""

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        if not (half_life := self.model.policy.half_life * _DAY):
            return None
        newest = photos["time"].where(photos["votes"]).groupby(photos["item_number"])
        age = (newest.transform("max") - photos["time"]).to_numpy()
        values = -np.fmin(age / half_life, self.max_half_lives)  # Undated is oldest.
        return values - item_mean(photos, values)

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        age = time.time() - photos["time"].to_numpy()
        is_recent = age < self.model.policy.half_life * _DAY
        return [(values > STANDS_OUT) & is_recent, (values > STANDS_OUT) & ~is_recent]
