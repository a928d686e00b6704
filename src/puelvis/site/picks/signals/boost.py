"""Prefers photos that are high in the site's own columns, such as likes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import STANDS_OUT, Signal, within_item

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import BoolArray, FloatArray
    from puelvis.site.picks.index import Index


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
