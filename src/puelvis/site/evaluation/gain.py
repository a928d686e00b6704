"""What a table of feedback gains, measured on parts of it that the fit has not seen."""

from dataclasses import dataclass, field, replace
from math import isnan
from typing import Any, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.console import Failure
from puelvis.site.evaluation.agreement import compare_orders, pairs_of, score_pairs
from puelvis.site.evaluation.assessment import Assessment, count_of
from puelvis.site.evaluation.clicks import Covers, compare_clicks
from puelvis.site.feedback.learner import Learner, fitting_order, is_showable
from puelvis.site.feedback.summary import summarise, was_learnt
from puelvis.site.feedback.tables import Feedback
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.attributes import users_with_taste
from puelvis.site.picks.pipeline import prior_parts

_LARGE = 500_000
"""From so many rows, or a tenth as many photos, one fold says enough."""
_ENOUGH_PAIRS = 50
_Parts = list[tuple[BoolArray, FloatArray]]
"""The rows of each fold, and the scores that were learnt without them."""


@dataclass(frozen=True)
class Learnt:
    """What `learn` did."""

    name: str
    covers_changed: float
    """The share of items whose best photo for a visitor is another one."""
    users: int
    """How many have a taste of their own."""
    names: list[str]
    """Of all the feedback that the model holds."""
    counted: dict[str, int] = field(default_factory=dict)
    """How many marks, choices or impressions it learnt from. Empty after an undo."""
    gain: Assessment | None = None
    """On held-out feedback, "model" is after and "baseline" before. None if it is too small."""
    failure: Failure | None = None
    """Why nothing was learnt, where the feedback did not pass `max_loss`."""

    @classmethod
    def of(cls, name: str, before: SavedModel, after: SavedModel, **more: Any) -> Self:
        old, new = _best_photos(before), _best_photos(after)
        changed = float((~new.isin(old)).sum() / max(len(new), 1))
        users, names = len(users_with_taste(after)), after.record.names("feedback")
        return cls(name, changed, users, names, **more)

    def as_dict(self) -> dict[str, Any]:
        held_out = self.gain and {
            "measure": self.gain.measure,
            "before": self.gain.policies["baseline"]._asdict(),
            "after": self.gain.policies["model"]._asdict(),
            "gain": self.gain.differences["baseline"]._asdict(),
        }
        counts = {"covers_changed": self.covers_changed, "users": self.users, "names": self.names}
        counts["learnt"] = not self.failure
        return {"name": self.name, **self.counted, "held_out": held_out, **counts}

    def __str__(self) -> str:
        if self.failure:
            return self._describe_gain()
        lines = [f"Forgot the feedback {self.name!r}."]
        for unit, count in self.counted.items():
            lines = [f"Learnt {self.name!r} from {count_of(count, unit)}.", self._describe_gain()]
        lines.append(f"The best photo changed for {self.covers_changed:.0%} of the items.")
        if self.users:
            lines.append(f"Tastes of their own were learnt for {count_of(self.users, 'users')}.")
        return "\n".join(lines)

    def _describe_gain(self) -> str:
        if (gain := self.gain) and gain.problem:
            return f"The gain cannot be measured on this log: {gain.problem}"
        if not gain or isnan(gain.differences["baseline"].value):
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
    catalogue, scores = model.catalogue, prior_parts(model).sum(axis=1)[is_showable(model)]
    return catalogue["key"].loc[scores.groupby(catalogue["item"]).idxmax()]


def held_out_gain(
    model: SavedModel, name: str, feedback: Feedback, *, all_folds: bool = False
) -> Assessment | None:
    """Compare the shared score after learning the table `name` ("model") with that before.

    Where it replaces older clicks, the baseline keeps those, and only new clicks are held out.
    """
    learner, tables = Learner(model), model.record.feedback
    turn = feedback.is_clicks, name
    earlier = {key: t for key, t in tables.items() if fitting_order(key, t) < turn and key != name}
    start = baseline = learner.fit(earlier, personal=False)
    is_old = np.zeros(len(feedback.photo), bool)
    if feedback.is_clicks and name in tables:
        is_learnt = was_learnt(feedback, tables[name])
        if not is_learnt.all():
            is_old, baseline = is_learnt, learner.update(start, tables[name], personal=False)
    del tables

    lacking = float(np.mean(~feedback.is_known[~is_old]))
    feedback = replace(feedback, rows=feedback.rows.assign(is_old=is_old))
    feedback, fold = feedback.where(feedback.is_known).split()
    is_new = ~feedback.rows["is_old"].to_numpy()
    is_large = is_new.sum() > _LARGE or len(np.unique(feedback.photo)) > _LARGE / 10
    parts: _Parts = []
    for number in np.unique(fold[is_new])[: 1 if is_large and not all_folds else None]:
        if not (is_held := is_new & (fold == number)).all():
            after = learner.update(start, summarise(feedback.where(~is_held)), personal=False)
            parts.append((is_held, after.score))
    if not parts:
        return None
    if feedback.is_clicks:
        return _in_clicks(feedback, parts, baseline.score, learner.item, lacking)
    return _in_pairs([(feedback.where(held), score) for held, score in parts], baseline.score)


def _in_clicks(
    feedback: Feedback, parts: _Parts, before: FloatArray, item: IntArray, lacking: float
) -> Assessment | None:
    """A score's cover is the best of the photos that the rows outside the fold have."""
    covers = {name: np.full(len(feedback.photo), -1) for name in ("model", "baseline")}
    for is_held, after in parts:
        shown = np.flatnonzero(np.bincount(feedback.photo[~is_held]))
        for name, score in ("model", after), ("baseline", before):
            best = pd.Series(score[shown], shown).groupby(item[shown]).idxmax()
            covers[name][is_held] = best.reindex(feedback.item[is_held], fill_value=-1)
    is_judged = covers["model"] >= 0
    if "propensity" in feedback.rows:
        is_judged &= feedback.rows["propensity"].notna().to_numpy()
    if not is_judged.any():
        return None
    policies = {name: Covers(by_row[is_judged]) for name, by_row in covers.items()}
    return compare_clicks(feedback.where(is_judged), item, policies, lacking)


def _in_pairs(parts: list[tuple[Feedback, FloatArray]], before: FloatArray) -> Assessment | None:
    """Marks that are spread thinly over items are paired across them."""
    for within in (1, 0):
        scored = []
        for part, after in parts:
            pairs = pairs_of(part.rows, part.item * within, part.photo, part.loser)
            scored.append(score_pairs(pairs, {"model": after, "baseline": before}))
        if len(hits := pd.concat(scored)) >= _ENOUGH_PAIRS:
            break
    return compare_orders(hits) if len(hits) else None
