"""Finds users or items by a part of their id."""

from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray

_COMPARED = 5000
"""A misspelling is compared with so many ids, since each comparison is slow."""


class Names:
    def __init__(self, owners: pd.Series, is_shown: BoolArray | None) -> None:
        """`owners` holds each photo's user, or its item. Hidden photos do not count."""
        self._owners, self._is_shown = owners, is_shown

    @cached_property
    def _table(self) -> pd.DataFrame:
        """Those with the most photos come first."""
        owners = self._owners if self._is_shown is None else self._owners[self._is_shown]
        photos = owners.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return pd.DataFrame({"photos": photos, "lower": photos.index.str.lower()})

    def find(
        self, text: str, limit: int, offset: int = 0, *, at_random: bool = False
    ) -> tuple[pd.Series, int]:
        """Return some ids that hold the text, with their counts of photos, and how many do.

        Where none does, the ids are those that are spelt most like it.
        """
        table, text = self._table, text.strip().lower()
        found = table[table["lower"].str.contains(text, regex=False)]
        if found.empty:
            near = get_close_matches(text, table["lower"].iloc[:_COMPARED].tolist(), limit)
            places = table["lower"].map({name: n for n, name in enumerate(near)}).dropna()
            return table["photos"][places.sort_values(kind="stable").index[offset:limit]], 0
        if at_random:
            # By the square root, or one large item would come up nearly every time.
            draws = np.random.default_rng().exponential(size=len(found)) / np.sqrt(found["photos"])
            return found["photos"].iloc[np.argsort(draws.to_numpy())[:limit]], len(found)
        is_exact = found["lower"] == text
        ordered = pd.concat([found[is_exact], found[~is_exact]])["photos"]
        return ordered.iloc[offset : offset + limit], len(found)
