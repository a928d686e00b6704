"""Prefers attractive photos, as the encoder and their colour and detail judge them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from puelvis.site.picks.stage import STANDS_OUT, Signal, within_item

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import BoolArray, FloatArray


class Appeal(Signal):
    name = "appeal"
    words = ("attractive",)
    weight: float = 1.0

    def per_photo(self, photos: pd.DataFrame) -> pd.Series | None:
        return photos["appeal"] if self.weight and photos["appeal"].notna().any() else None

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        """The best of a dull lot is not attractive."""
        return [(values > STANDS_OUT) & (within_item(photos, values) > STANDS_OUT)]
