"""Finds users or items by a part of their id."""

from difflib import get_close_matches
from functools import cached_property

import pandas as pd

_COMPARED = 5000
"""A misspelling is compared with so many ids, since each comparison is slow."""


class Names:
    def __init__(self, owners: pd.Series) -> None:
        """`owners` holds each photo's user, or its item."""
        self._owners = owners

    @cached_property
    def _table(self) -> pd.DataFrame:
        """Those with the most photos come first."""
        photos = (
            self._owners.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        return pd.DataFrame({"photos": photos, "lower": photos.index.str.lower()})

    def find(self, text: str, limit: int, *, at_random: bool = False) -> tuple[pd.Series, int]:
        """Return some ids that hold the text, with their counts of photos, and how many do.

        Where none does, the ids are those that are spelt most like it.
        """
        table, text = self._table, text.strip().lower()
        found = table[table["lower"].str.contains(text, regex=False)]
        if found.empty:
            near = get_close_matches(text, table["lower"].iloc[:_COMPARED].tolist(), limit)
            places = table["lower"].map({name: n for n, name in enumerate(near)}).dropna()
            return table["photos"][places.sort_values(kind="stable").index[:limit]], 0
        if at_random:
            chosen = found.sample(min(limit, len(found)), weights="photos", replace=True)
            return chosen["photos"][~chosen.index.duplicated()], len(found)
        is_exact = found["lower"] == text
        return pd.concat([found[is_exact], found[~is_exact]])["photos"].iloc[:limit], len(found)
