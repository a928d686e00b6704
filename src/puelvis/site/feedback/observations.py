"""Turns a summary of marks, choices or clicks into observations of photos' merits."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.feedback.regression import Observations

_RATER_MARKS = 2
"""So many average marks are added to a rater's own, to tell how strict they are."""


class Rows(NamedTuple):
    """A summary's rows as observations, one each, with photos as places in the catalogue."""

    photo: IntArray
    loser: IntArray | None
    user: pd.Series
    value: FloatArray
    weight: FloatArray

    def design(self, photos: int) -> sparse.csr_array:
        def ones(columns: IntArray) -> sparse.csr_array:
            count = len(columns)
            parts = np.ones(count), columns, np.arange(count + 1)
            return sparse.csr_array(parts, shape=(count, photos))

        return ones(self.photo) if self.loser is None else ones(self.photo) - ones(self.loser)

    def where(self, chosen: np.ndarray) -> "Rows":
        loser = None if self.loser is None else self.loser[chosen]
        user = self.user.iloc[chosen]
        return Rows(self.photo[chosen], loser, user, self.value[chosen], self.weight[chosen])


def rows_of(summary: pd.DataFrame, kind: str, item: IntArray) -> Rows:
    """The summary's `photo` and `loser` must be places, and `item` is each place's item.

    A mark becomes a standard score. A choice is 1 or -1 for the photo that is listed first. A
    click rate becomes its excess over its item's, and weighs as much as the clicks expected.
    """
    photo, count, user = summary["photo"].to_numpy(), summary["count"].to_numpy(), summary["user"]
    if kind == "marks":
        return Rows(photo, None, user, _standardised(summary), count)
    if kind == "choices":
        loser = summary["loser"].to_numpy()
        first, second = np.minimum(photo, loser), np.maximum(photo, loser)
        return Rows(first, second, user, np.where(photo == first, 1.0, -1.0), count)
    clicks, exposure = summary["value"].to_numpy(), summary["exposure"].to_numpy()
    own = item[photo]
    expected = exposure * np.bincount(own, clicks)[own] / np.bincount(own, exposure)[own]
    rows = Rows(photo, None, user, clicks / np.maximum(expected, 1e-300) - 1, expected)
    return rows.where(expected > 0)


def pooled(rows: Rows, kind: str, item: IntArray) -> Observations:
    """Take the mean of everybody's rows about one photo, or one pair. They are sorted by item."""
    codes = rows.photo if rows.loser is None else rows.photo * len(item) + rows.loser
    _, first, cell = np.unique(codes, return_index=True, return_inverse=True)
    weight: np.ndarray = np.bincount(cell, rows.weight)
    value = np.bincount(cell, rows.weight * rows.value) / weight
    cells = rows.where(first)
    return Observations(
        cells.design(len(item)),
        value,
        weight,
        None if kind == "choices" else item[cells.photo],
        None if kind == "clicks" else float(rows.weight @ (rows.value - value[cell]) ** 2),
    )


def _standardised(marks: pd.DataFrame) -> FloatArray:
    """Take out how strict each rater is, judged beside others' marks of the same photos."""
    value = marks["value"].to_numpy() - marks["value"].mean()
    (user, _), (photo, _) = pd.factorize(marks["user"]), pd.factorize(marks["photo"])
    merit = np.zeros(len(value))
    for _ in range(3):
        strictness = (np.bincount(user, value - merit) / (np.bincount(user) + _RATER_MARKS))[user]
        merit = (np.bincount(photo, value - strictness) / (np.bincount(photo) + _RATER_MARKS))[
            photo
        ]
    value = value - strictness
    spread = value.std()
    return (value - value.mean()) / spread if spread > 1e-9 else np.zeros(len(value))
