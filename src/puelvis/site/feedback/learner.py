"""Fits a model to all the feedback in its record, and scores its photos by the fit.

`model.learnt` holds the fit. A photo's score is the sum of
    the built-in signals' parts  @ `signals`, which the stage `feedback` works out,
    its embedding @ `looks`, its colour * `colour`, and its `own` term, if its key is in `keys`.
The last three are the catalogue's column `feedback`. A user in `users` adds a row of `tastes`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.site.feedback import one_table
from puelvis.site.feedback.observations import Rows, rows_of
from puelvis.site.feedback.photos import axis_weights, places_of
from puelvis.site.feedback.summary import kind_of
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.prior import photos_of
from puelvis.site.picks.signals.feedback import REWEIGHED, reweighed_parts

_BLOCK = 2**14
_COLUMNS = ["feedback", "uncertainty"]


@dataclass(frozen=True)
class Fit:
    """A score that is linear in a photo's signals and looks, plus a term of its own."""

    score: FloatArray
    signals: FloatArray
    looks: FloatArray
    own: FloatArray
    own_variance: FloatArray
    """By place, and last for a photo without feedback."""
    looks_variance: FloatArray
    tastes: pd.DataFrame
    """Weights of the looks, by user."""
    strength: float = 0.0
    """The chance that the latest table added something."""


class Learner:
    """Starts from the model's built-in order. Each table starts from the fit of those before."""

    def __init__(self, model: SavedModel) -> None:
        # A signal may scale itself by whether the model has learnt anything.
        self._model = model = replace(model, learnt={"signals": np.ones(len(REWEIGHED))})
        photos = photos_of(model)
        self._rows, self._axes = photos["row"].to_numpy(), axis_weights(model)
        signals = np.column_stack([reweighed_parts(model, photos), _colour(photos)])
        self.photos = one_table.Covariates(photos["item_number"].to_numpy(), signals, self._looks)

    @cached_property
    def built_in(self) -> Fit:
        weights = np.append(np.ones(len(REWEIGHED)), 0)
        count, none = len(self._rows), np.zeros(len(self._axes))
        tastes = pd.DataFrame(np.zeros((0, len(none))))
        score = self.photos.signals @ weights
        return Fit(score, weights, none, np.zeros(count), np.ones(count + 1), none, tastes)

    def fit(self, tables: Mapping[str, pd.DataFrame], *, personal: bool = True) -> Fit:
        fit = self.built_in
        for name in sorted(tables, key=lambda name: turn_of(name, tables[name])):
            fit = self.taught(fit, tables[name], personal=personal)
        return fit

    def taught(self, before: Fit, summary: pd.DataFrame, *, personal: bool = True) -> Fit:
        photos, kind = self.photos, kind_of(summary)
        if (rows := self._rows_of(summary, kind)) is None:
            return before
        new = one_table.learn(photos, before.score, rows, kind)
        merit = new.base * before.score + photos.signals @ new.signals + new.own
        for span in spans(len(merit), _BLOCK):
            merit[span] += self._looks(np.arange(span.start, span.stop)) @ new.looks
        # The score keeps its size, so that boosts and a request's options keep their say.
        size = photos.spread(before.score)
        size += new.strength * max(1 - size, 0)
        scale = size / spread if (spread := photos.spread(merit)) > 1e-6 else 1.0
        tastes = before.tastes
        if personal:
            users, weights = one_table.learn_users(photos, merit, rows, kind)
            tastes = tastes.add(pd.DataFrame(scale * weights, users), fill_value=0)
        return Fit(
            scale * merit,
            scale * (new.base * before.signals + new.signals),
            scale * (new.base * before.looks + new.looks),
            scale * (new.base * before.own + new.own),
            scale**2 * new.own_variance,
            scale**2 * new.looks_variance,
            tastes,
            new.strength,
        )

    def arrays(self, fit: Fit) -> dict[str, np.ndarray]:
        """Return the fit as `model.learnt`, which knows a photo by its key and not its place."""
        seen = np.flatnonzero((fit.own != 0) | (fit.own_variance[:-1] != fit.own_variance[-1]))
        floats = {
            "signals": fit.signals[:-1],
            "colour": fit.signals[-1:],
            "looks": fit.looks * self._axes,
            "looks_variance": fit.looks_variance * self._axes**2,
            "own": np.append(fit.own[seen], 0),
            "own_variance": fit.own_variance[[*seen, -1]],
            "tastes": fit.tastes.to_numpy() * self._axes,
        }
        return {name: np.ascontiguousarray(a, np.float32) for name, a in floats.items()} | {
            "keys": self._model.catalogue["key"].to_numpy()[seen],
            "users": np.frombuffer(bytearray(json.dumps([*fit.tastes.index]), "ascii"), np.uint8),
        }

    def _looks(self, places: IntArray) -> FloatArray:
        if self._model.embeddings is None:
            return np.zeros((len(places), 0))
        return self._model.embeddings[self._rows[places]] * self._axes

    def _rows_of(self, summary: pd.DataFrame, kind: str) -> Rows | None:
        """Leave out photos that the model lacks. They count again when they come back."""
        names = summary.columns.intersection(["photo", "loser"])
        places = {name: places_of(self._model, summary[name].to_numpy()) for name in names}
        if not (is_known := np.min([*places.values()], 0) >= 0).any():
            return None
        rows = rows_of(summary.assign(**places)[is_known], kind, self.photos.item)
        return rows if rows.value.any() else None


def turn_of(name: str, summary: pd.DataFrame) -> tuple[bool, str]:
    """Order the tables. Clicks come last, and so have the last word."""
    return kind_of(summary) == "clicks", name


def fitted(model: SavedModel, tables: Mapping[str, pd.DataFrame]) -> SavedModel:
    """Forget what the model has learnt, and learn from these summaries."""
    model = replace(model, catalogue=model.catalogue.drop(columns=_COLUMNS, errors="ignore"))
    if not tables:
        return replace(model, learnt={})
    learner = Learner(model)
    fit = learner.fit(tables)
    return scored(replace(model, learnt={} if fit is learner.built_in else learner.arrays(fit)))


def scored(model: SavedModel) -> SavedModel:
    """Fill the columns `feedback` and `uncertainty` for the photos that have none yet."""
    if not (learnt := model.learnt):
        return model
    catalogue = model.catalogue
    score, spread = catalogue.reindex(columns=_COLUMNS).to_numpy(np.float32).T.copy()
    if not len(new := np.flatnonzero(~(spread > 0))):
        return model
    own = pd.Index(learnt["keys"]).get_indexer(catalogue["key"].to_numpy()[new])
    score[new] = learnt["own"][own] + learnt["colour"] * _colour(catalogue)[new]
    variance, rows = learnt["own_variance"][own] + 1e-12, catalogue["row"].to_numpy()[new]
    if model.embeddings is not None:
        for span in spans(len(new), _BLOCK):
            embeddings = model.embeddings[rows[span]]
            score[new[span]] += embeddings @ learnt["looks"]
            variance[span] += embeddings**2 @ learnt["looks_variance"]
    spread[new] = np.sqrt(variance)
    return replace(model, catalogue=catalogue.assign(feedback=score, uncertainty=spread))


def _colour(catalogue: pd.DataFrame) -> FloatArray:
    """Colour is a part of appeal, and on some sites the only part that holds."""
    return catalogue.reindex(columns=["colour"])["colour"].fillna(0).to_numpy(float)
