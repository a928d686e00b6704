"""Fits a model to all the feedback in its record, and scores its photos by the fit.

`model.learnt` holds the fit. A photo's score is the sum of
    the built-in signals' parts @ `signals`, which the stage `feedback` works out,
    its embedding @ `looks`, its colour * `colour`, and its effect in `own`, found through `keys`.
The last three are the catalogue's column `feedback`. A user in `users` adds a row of `tastes`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.site.feedback.summary import kind_of
from puelvis.site.model.catalogue import photo_numbers
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.attributes import REWEIGHTED, reweighted_parts
from puelvis.site.picks.index import shown_mask
from puelvis.site.picks.pipeline import signal_table

_BLOCK = 2**14
_COLUMNS = ["feedback", "uncertainty"]
_VARIANCE_SAMPLE = 2048
_LEADING_AXES, _DETAIL_SHARE = 4, 0.5


def refit(model: SavedModel, tables: Mapping[str, pd.DataFrame]) -> SavedModel:
    """Forget what the model has learnt, and learn from these summaries."""
    model = replace(model, catalogue=model.catalogue.drop(columns=_COLUMNS, errors="ignore"))
    if not tables:
        return replace(model, learnt={})
    learner = Learner(model)
    fit = learner.fit(tables)
    learnt = {} if fit is learner.built_in else learner.to_arrays(fit)
    return score_new_photos(replace(model, learnt=learnt))


def score_new_photos(model: SavedModel) -> SavedModel:
    """Fill the columns `feedback` and `uncertainty` for the photos that have none yet."""
    if not (learnt := model.learnt):
        return model
    catalogue = model.catalogue
    score, spread = catalogue.reindex(columns=_COLUMNS).to_numpy(np.float32).T.copy()
    if not len(new := np.flatnonzero(~(spread > 0))):
        return model
    entry = pd.Index(learnt["keys"]).get_indexer(catalogue["key"].to_numpy()[new])
    score[new] = learnt["own"][entry] + learnt["colour"] * _colour(catalogue)[new]
    variance, rows = learnt["own_variance"][entry] + 1e-12, catalogue["row"].to_numpy()[new]
    for span in spans(len(new), _BLOCK):
        embeddings = model.embeddings[rows[span]]
        score[new[span]] += embeddings @ learnt["looks"]
        variance[span] += embeddings**2 @ learnt["looks_variance"]
    spread[new] = np.sqrt(variance)
    return replace(model, catalogue=catalogue.assign(feedback=score, uncertainty=spread))


@dataclass(frozen=True)
class Fit:
    """A score that is linear in a photo's signals and embedding, plus the photo's own effect."""

    score: FloatArray
    signal_weights: FloatArray
    embedding_weights: FloatArray
    embedding_variances: FloatArray
    effects: FloatArray
    effect_variances: FloatArray
    """For each photo, and last for one without feedback."""
    tastes: pd.DataFrame
    """More weights of the embedding, by user."""


class Learner:
    """Starts from the model's built-in order. Each table starts from the fit of those before."""

    def __init__(self, model: SavedModel) -> None:
        # A signal may scale itself by whether the model has learnt anything.
        self._model = model = replace(model, learnt={"signals": np.ones(len(REWEIGHTED))})
        photos = signal_table(model)
        self._rows, self._axes = photos["row"].to_numpy(), axis_weights(model)
        self.item: IntArray = photos["item_number"].to_numpy()
        self.signals = np.column_stack([reweighted_parts(model, photos), _colour(photos)])

        weights, zeros = np.append(np.ones(len(REWEIGHTED)), 0), np.zeros(len(self._axes))
        effects, variances = np.zeros(len(photos)), np.ones(len(photos) + 1)
        tastes = pd.DataFrame(np.zeros((0, len(zeros))))
        score = self.signals @ weights
        self.built_in = Fit(score, weights, zeros, zeros, effects, variances, tastes)

    def embeddings(self, photos: IntArray) -> FloatArray:
        return self._model.embeddings[self._rows[photos]] * self._axes

    def spread(self, values: FloatArray) -> float:
        """Return the standard deviation within items."""
        means = np.bincount(self.item, values) / np.bincount(self.item)
        return float(np.sqrt(np.mean((values - means[self.item]) ** 2)))

    def fit(self, tables: Mapping[str, pd.DataFrame], *, personal: bool = True) -> Fit:
        fit = self.built_in
        for name in sorted(tables, key=lambda name: fitting_order(name, tables[name])):
            fit = self.update(fit, tables[name], personal=personal)
        return fit

    def update(self, old: Fit, summary: pd.DataFrame, *, personal: bool = True) -> Fit:
        """Learn one more table. Its photos that the model lacks count when they come back."""
        from puelvis.site.feedback import tastes  # It imports SciPy, which no other edit needs.

        names = summary.columns.intersection(["photo", "loser"])
        numbers = {
            name: photo_numbers(self._model.catalogue, summary[name].to_numpy()) for name in names
        }
        if not (is_known := np.min([*numbers.values()], 0) >= 0).any():
            return old
        summary, kind = summary.assign(**numbers)[is_known], kind_of(summary)
        summary["user"] = summary["user"].astype("category")
        rows = tastes.to_responses(tastes.cap_users(summary, kind, self.item), kind, self.item)
        if not rows.value.any():
            return old

        new = tastes.fit_shared(self, old.score, rows)
        score = new.base * old.score + self.signals @ new.signal_weights + new.effects
        for span in spans(len(score), _BLOCK):
            score[span] += self.embeddings(np.arange(span.start, span.stop)) @ new.embedding_weights
        # The score keeps its spread, so that boosts and a request's options keep their say.
        wanted = self.spread(old.score)
        wanted += new.confidence * max(1 - wanted, 0)
        scale = wanted / spread if (spread := self.spread(score)) > 1e-6 else 1.0
        users = old.tastes
        if personal:
            rows = tastes.to_responses(summary, kind, self.item)
            users = users.add(scale * tastes.fit_personal(self, score, rows), fill_value=0)
        return Fit(
            scale * (score + new.outlier_effects),
            scale * (new.base * old.signal_weights + new.signal_weights),
            scale * (new.base * old.embedding_weights + new.embedding_weights),
            scale**2 * new.embedding_variances,
            scale * (new.base * old.effects + new.effects + new.outlier_effects),
            scale**2 * new.effect_variances,
            users,
        )

    def to_arrays(self, fit: Fit) -> dict[str, np.ndarray]:
        """Return the fit as `model.learnt`, which knows a photo by its key and not its number."""
        variances = fit.effect_variances
        seen = np.flatnonzero((fit.effects != 0) | (variances[:-1] != variances[-1]))
        floats = {
            "signals": fit.signal_weights[:-1],
            "colour": fit.signal_weights[-1:],
            "looks": fit.embedding_weights * self._axes,
            "looks_variance": fit.embedding_variances * self._axes**2,
            "own": np.append(fit.effects[seen], 0),
            "own_variance": variances[[*seen, -1]],
            "tastes": fit.tastes.to_numpy() * self._axes,
        }
        return {name: np.ascontiguousarray(a, np.float32) for name, a in floats.items()} | {
            "keys": self._model.catalogue["key"].to_numpy()[seen],
            "users": np.frombuffer(bytearray(json.dumps([*fit.tastes.index]), "ascii"), np.uint8),
        }


def fitting_order(name: str, summary: pd.DataFrame) -> tuple[bool, str]:
    """Clicks come last, and so have the last word."""
    return kind_of(summary) == "clicks", name


def axis_weights(model: SavedModel) -> FloatArray:
    """Return a factor for each axis of the embeddings, under which their variances add up to 1.

    The embeddings are whitened. A taste is likelier to lie along the leading axes, so a hundred
    choices go much further if those count for more.
    """
    width, content = model.embeddings.shape[1], model.projection.content_width
    ranks = np.append(np.arange(content), np.arange(width - content))
    shares = np.where(np.arange(width) < content, 1, _DETAIL_SHARE) / (ranks + _LEADING_AXES)
    sample = model.embeddings[:: max(len(model.embeddings) // _VARIANCE_SAMPLE, 1)]
    return np.sqrt(shares / shares.sum() / (sample.var(0) + 1e-3 / width)).astype(np.float32)


def is_showable(model: SavedModel) -> BoolArray:
    """Mark the photos that moderation allows and that have no flaw."""
    return shown_mask(model.catalogue) & (model.catalogue["flaw"] == "").to_numpy()


def _colour(catalogue: pd.DataFrame) -> FloatArray:
    """Colour is a part of appeal, and on some sites the only part that holds."""
    return catalogue.reindex(columns=["colour"])["colour"].fillna(0).to_numpy(float)
