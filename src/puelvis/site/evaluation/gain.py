"""What a table of feedback gains, measured on parts of it that the fit has not seen."""

from dataclasses import dataclass
from math import isnan
from typing import Any, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.evaluation.agreement import Preferences, compare_orders, pairs_of, score_pairs
from puelvis.site.evaluation.assessment import Assessment
from puelvis.site.evaluation.clicks import Covers, compare_clicks
from puelvis.site.feedback.learner import Learner, fitting_order, is_showable
from puelvis.site.feedback.tables import IndexedFeedback
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.prior import fixed_parts
from puelvis.site.picks.signals.feedback import users_with_taste

_LARGE = 500_000
"""From so many rows, or a tenth as many photos, one fold says enough."""
_ENOUGH_PAIRS = 50


@dataclass(frozen=True)
class Learnt:
    """What `learn` did."""

    name: str
    counted: dict[str, int]
    """How many marks, choices or impressions it learnt from. Empty after an undo."""
    gain: Assessment | None
    """On held-out feedback, "model" is with it and "baseline" without. None if it is too small."""
    covers_changed: float
    """The share of items whose best photo for a visitor is another one."""
    users: int
    """How many have a taste of their own."""
    names: list[str]
    """Of all the feedback that the model holds."""

    @classmethod
    def of(
        cls,
        name: str,
        before: SavedModel,
        after: SavedModel,
        counted: dict[str, int] | None = None,
        gain: Assessment | None = None,
    ) -> Self:
        old, new = _best_photos(before), _best_photos(after)
        changed = float((~new.isin(old)).sum() / max(len(new), 1))
        users, names = len(users_with_taste(after)), after.record.names("feedback")
        return cls(name, counted or {}, gain, changed, users, names)

    def as_dict(self) -> dict[str, Any]:
        held_out = self.gain and {
            "measure": self.gain.measure,
            "before": self.gain.policies["baseline"]._asdict(),
            "after": self.gain.policies["model"]._asdict(),
            "gain": self.gain.differences["baseline"]._asdict(),
        }
        counts = {"covers_changed": self.covers_changed, "users": self.users, "names": self.names}
        return {"name": self.name, **self.counted, "held_out": held_out, **counts}

    def __str__(self) -> str:
        lines = [f"Forgot the feedback {self.name!r}."]
        for unit, count in self.counted.items():
            lines = [f"Learnt {self.name!r} from {count:,} {unit}.", self._describe_gain()]
        lines.append(f"The best photo changed for {self.covers_changed:.0%} of the items.")
        if self.users:
            lines.append(f"{self.users:,} users have a taste of their own.")
        return "\n".join(lines)

    def _describe_gain(self) -> str:
        if not (gain := self.gain) or isnan(gain.differences["baseline"].value):
            return "This feedback is too small, or shows too few covers, to measure a gain on."
        if gain.verdict == "same":
            return f"On held-out feedback, the {gain.measure} stays as it was."
        before, after = (gain.percent(gain.policies[n].value) for n in ("baseline", "model"))
        unclear = "" if gain.verdict in ("better", "worse") else " That may be chance."
        return (
            f"On held-out feedback, the {gain.measure} goes from {before} to {after}: "
            f"{gain.format(gain.differences['baseline'], '+')} points.{unclear}"
        )


def _best_photos(model: SavedModel) -> pd.Series:
    catalogue, scores = model.catalogue, fixed_parts(model).sum(axis=1)[is_showable(model)]
    return catalogue["key"].loc[scores.groupby(catalogue["item"]).idxmax()]


def held_out_gain(model: SavedModel, name: str, indexed: IndexedFeedback) -> Assessment | None:
    """Compare the shared score with the table `name` ("model") and before it ("baseline")."""
    learner, tables = Learner(model), model.record.feedback
    turn = indexed.table.is_clicks, name
    earlier = {key: t for key, t in tables.items() if fitting_order(key, t) < turn and key != name}
    before = learner.fit(earlier, personal=False)
    del tables
    indexed, fold = indexed.where(indexed.is_known).split()
    is_large = len(fold) > _LARGE or len(np.unique(indexed.photo)) > _LARGE / 10
    parts: list[tuple[IndexedFeedback, FloatArray]] = []
    for number in np.unique(fold)[: 1 if is_large else None]:
        if not (is_held := fold == number).all():
            after = learner.update(before, indexed.where(~is_held).summary(), personal=False)
            parts.append((indexed.where(is_held), after.score))
    if not parts:
        return None
    if indexed.table.is_clicks:
        return _in_clicks(parts, before.score, learner.item)
    return _in_pairs(parts, before.score)


def _in_clicks(
    parts: list[tuple[IndexedFeedback, FloatArray]], before: FloatArray, item: IntArray
) -> Assessment:
    """Each score's cover is the best of the photos that the feedback has."""
    photo = np.concatenate([part.photo for part, _ in parts])
    shown = np.flatnonzero(np.bincount(photo))

    def covers(score: FloatArray, photos: IntArray) -> IntArray:
        best = pd.Series(score[shown], shown).groupby(item[shown]).idxmax()
        return best.reindex(range(item.max() + 1), fill_value=-1).to_numpy()[item[photos]]

    after = np.concatenate([covers(score, part.photo) for part, score in parts])
    policies = {"model": Covers(after), "baseline": Covers(covers(before, photo))}
    rows = pd.concat([part.table.rows for part, _ in parts])
    if "propensity" in rows and rows["propensity"].isna().any():
        rows = rows.drop(columns="propensity")
    return compare_clicks(rows, photo, item, policies)


def _in_pairs(
    parts: list[tuple[IndexedFeedback, FloatArray]], before: FloatArray
) -> Assessment | None:
    """Marks that are spread thinly over items are paired across them."""
    for within in (1, 0):
        each = [pairs_of(p.table.rows, p.item * within, p.photo, p.loser) for p, _ in parts]
        pairs = Preferences(*np.concatenate(each, axis=1))
        if len(pairs.better) >= _ENOUGH_PAIRS:
            break
    if not len(pairs.better):
        return None
    after = [score_pairs(own, score) for own, (_, score) in zip(each, parts, strict=True)]
    hits = {"model": np.concatenate(after), "baseline": score_pairs(pairs, before)}
    return compare_orders(pairs, hits)
