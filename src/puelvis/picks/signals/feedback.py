"""Adds what the site's own feedback has taught."""

from __future__ import annotations

from typing import TYPE_CHECKING

from puelvis.picks.stage import Signal

if TYPE_CHECKING:
    import pandas as pd


class Feedback(Signal):
    name = "feedback"
    words = ("favoured by the site's feedback",)

    def per_photo(self, photos: pd.DataFrame) -> pd.Series | None:
        return photos["feedback"] if self.model.learnt else None
