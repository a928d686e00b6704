"""Signals that read a photo's own attributes: its appeal, the site's columns and its age."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import STANDS_OUT, Signal, item_mean, within_item

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import BoolArray, FloatArray
    from puelvis.site.picks.index import Index


class Appeal(Signal):
    name = "appeal"
    words = ("attractive",)
    weight: float = 1.0

    def per_photo(self, photos: pd.DataFrame) -> pd.Series | None:
        return photos["appeal"] if self.weight and photos["appeal"].notna().any() else None

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        """The best of a dull lot is not attractive."""
        return [(values > STANDS_OUT) & (within_item(photos, values) > STANDS_OUT)]


class Boost(Signal):
    name = "boost"

    def load(self, index: Index) -> bool:
        boosts = self.model.policy.boosts
        self.words = [f"{'low' if weight < 0 else 'high'} in {name}" for name, weight in boosts]
        return bool(boosts)

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        self._parts = []
        for n, (_, weight) in enumerate(self.model.policy.boosts):
            # Counts have a long tail, in which one viral photo would leave all the others level.
            values = photos[f"boost_{n}"].to_numpy(float)
            logs = np.log1p(np.abs(values)) * np.sign(values)
            self._parts.append((weight, within_item(photos, logs)))
        return np.sum([w * values for w, values in self._parts], 0) if self._parts else None

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        return [np.sign(weight) * part > STANDS_OUT for weight, part in self._parts]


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
