"""Feedback placed among a model's photos, and cut into folds to learn from and to judge on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.core.errors import InputError, some
from puelvis.io.ids import match_id
from puelvis.site.feedback.photos import places_of
from puelvis.site.feedback.summary import summary_of
from puelvis.site.feedback.tables import FeedbackTable
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import keys_of

FOLDS = 5
_ITEMS_TO_FOLD = 25


@dataclass(frozen=True)
class Placed:
    """Feedback with each row's places in a catalogue. What the model lacks is -1."""

    feedback: FeedbackTable
    photo: IntArray
    item: IntArray
    loser: IntArray | None

    @classmethod
    def of(cls, feedback: FeedbackTable, model: SavedModel) -> "Placed":
        """Spell ids as the model does, and leave out the users whom it has forgotten."""
        catalogue, rows, places = model.catalogue, feedback.rows, {}
        for column in rows.columns.intersection(["photo", "loser"]):
            ids = rows[column].cat.categories
            if (missing := places_of(model, keys_of(ids)) < 0).any():
                known, spelt = set(catalogue["photo"].tolist()), ids.to_numpy(object, copy=True)
                spelt[missing] = [match_id(text, known) for text in spelt[missing]]
                codes, ids = pd.factorize(pd.Index(spelt, dtype="str"))
                respelt = pd.Categorical.from_codes(codes[rows[column].cat.codes], ids)
                rows = rows.assign(**{column: respelt})
            places[column] = places_of(model, keys_of(ids)).astype(np.int32)[rows[column].cat.codes]
        items = np.append(pd.factorize(catalogue["item"])[0], -1).astype(np.int32)
        photo, users = places["photo"], rows["user"].cat
        every = cls(replace(feedback, rows=rows), photo, items[photo], places.get("loser"))
        placed = every.where(~model.record.forgets(users.categories)[users.codes])
        if not placed.is_known.any():
            raise InputError(
                f"{feedback.source} has no feedback on this model's photos. It names "
                f"{some(rows['photo'].cat.categories)}, and the model {some(catalogue['photo'])}."
            )
        return placed

    @property
    def is_known(self) -> BoolArray:
        return (self.photo if self.loser is None else np.minimum(self.photo, self.loser)) >= 0

    @property
    def unknown_photos(self) -> list[str]:
        rows, sides = self.feedback.rows, {"photo": self.photo, "loser": self.loser}
        return [
            p for n, side in sides.items() if side is not None for p in rows[n][side < 0].unique()
        ]

    def count(self, chosen: BoolArray) -> int:
        """Return how many marks, choices or impressions some rows hold."""
        return round(self.feedback.rows["count"].to_numpy()[chosen].sum(dtype=float))

    def where(self, chosen: BoolArray | IntArray) -> "Placed":
        if chosen.dtype == bool and chosen.all():
            return self
        feedback = replace(self.feedback, rows=self.feedback.rows.iloc[chosen])
        loser = None if self.loser is None else self.loser[chosen]
        return Placed(feedback, self.photo[chosen], self.item[chosen], loser)

    def summary(self) -> pd.DataFrame:
        return summary_of(self.feedback, self.item + 1)

    def folded(self) -> tuple["Placed", IntArray]:
        """Return the same feedback, and a fold for each row.

        Marks of one photo stay together, as do choices of one pair. A row of totals is shared out.
        """
        rng, rows = np.random.default_rng(0), self.feedback.rows
        if self.feedback.kind == "impressions":
            return self, rng.integers(FOLDS, size=len(rows), dtype=np.int8)
        if self.feedback.kind == "totals":
            clicks, misses = (
                rng.multinomial(n.round().astype(int), np.full(FOLDS, 1 / FOLDS)).ravel()
                for n in (rows["value"], rows["count"] - rows["value"])
            )
            cells = np.flatnonzero(clicks + misses)
            parts = self.where(cells // FOLDS)
            rows = parts.feedback.rows.assign(count=(clicks + misses)[cells], value=clicks[cells])
            return replace(parts, feedback=replace(self.feedback, rows=rows)), cells % FOLDS
        unit: np.ndarray
        if self.loser is not None:
            unit = self.feedback.keys() + self.feedback.keys("loser")
        else:  # By item, no pair is lost between two folds.
            unit = self.item if len(np.unique(self.item)) >= _ITEMS_TO_FOLD else self.photo
        distinct, number = np.unique(unit, return_inverse=True)
        return self, (rng.permutation(len(distinct)) % FOLDS)[number]
