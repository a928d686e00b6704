"""Fits one table of feedback: the taste that everybody shares, and then each user's own."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.site.feedback.regression import EffectEquations, Observations, fit_posterior

if TYPE_CHECKING:
    from puelvis.site.feedback.learner import Learner

MAX_PHOTOS, MAX_PAIRS = 40_000, 5_000
"""The shared taste has some 200 weights, for which the best-measured photos are plenty."""
_SIGNAL_SCALE = 0.4
"""The prior scale of a built-in signal's weight, where all of the embedding has 1."""
_PRIOR_MARKS = 2
"""So many average marks are added to a rater's own, to estimate how strict they are."""
_MIN_CAP = 3
"""So many of a visitor's clicks, or repeats of a mark or choice, always count in full."""
_OUTLIER_EFFECT = 0.35
"""The prior scale of the effects in an item whose clicks are far from all the others'."""

MIN_FEEDBACK = 5
"""A user needs so many marks, choices or clicks for a taste of their own."""
MAX_USERS, MAX_ROWS = 10_000, 400
"""The users with the most feedback get a taste, each from at most so many rows."""
_USER_SCALES = np.array([0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
_SAMPLED_USERS, _FEW_USERS = 400, 30
_MIN_LOG_ODDS = 3
"""Below these log odds that users differ, nobody gets a taste of their own."""


class Responses(NamedTuple):
    """A summary's rows as weighted values. Photos are numbered as in the catalogue."""

    kind: str
    photo: IntArray
    loser: IntArray | None
    user: pd.Series
    value: FloatArray
    weight: FloatArray

    def where(self, chosen: np.ndarray) -> "Responses":
        loser = None if self.loser is None else self.loser[chosen]
        columns = self.user.iloc[chosen], self.value[chosen], self.weight[chosen]
        return Responses(self.kind, self.photo[chosen], loser, *columns)


def to_responses(summary: pd.DataFrame, kind: str, item: IntArray) -> Responses:
    """The summary's `photo` and `loser` must be numbers, and `item` gives each photo's item.

    A mark becomes a standard score. A choice is 1 or -1 for the photo that is listed first. A
    click rate becomes its excess over its item's, and weighs as much as the clicks expected.
    """
    photo, count, user = summary["photo"].to_numpy(), summary["count"].to_numpy(), summary["user"]
    if kind == "marks":
        return Responses(kind, photo, None, user, _standardise(summary), count)
    if kind == "choices":
        loser = summary["loser"].to_numpy()
        first, second = np.minimum(photo, loser), np.maximum(photo, loser)
        return Responses(kind, first, second, user, np.where(photo == first, 1.0, -1.0), count)
    clicks, exposure = summary["value"].to_numpy(), summary["exposure"].to_numpy()
    group = item[photo]
    item_clicks, item_exposure, item_count = (
        np.bincount(group, values)[group] for values in (clicks, exposure, count)
    )
    expected = exposure * item_clicks / item_exposure
    excess = clicks / np.maximum(expected, 1e-300) - 1
    # An impression has one click at most, so clicks vary less than the Poisson counts of the fit.
    dispersion = (1 - (item_clicks - 1) / item_count).clip(0.5, 1)
    return Responses(kind, photo, None, user, excess, expected / dispersion).where(expected > 0)


def cap_users(summary: pd.DataFrame, kind: str, item: IntArray) -> pd.DataFrame:
    """Scale down a user who repeats themselves, or clicks, far more than the others do."""
    user, names = summary["user"].cat.codes.to_numpy(int), summary["user"].cat.categories
    is_named, photo = (names != "")[user], summary["photo"].to_numpy()
    subject = item[photo] if kind == "clicks" else photo
    cell = pd.factorize(user * len(item) + subject)[0]
    amount = is_named * summary["value" if kind == "clicks" else "count"].to_numpy()

    def cap(group: IntArray, amount: FloatArray, quantile: float) -> np.ndarray:
        totals = np.bincount(group, amount)
        # Rows without a user stand for people with one click each.
        usual = np.append(totals[totals > 0], [1] * int(not is_named.all() or not totals.any()))
        limit = max(2 * np.quantile(usual, quantile, method="lower"), _MIN_CAP)
        return (limit / totals.clip(limit))[group]

    factor = cap(cell, amount, 0.99)
    if kind != "clicks":  # One editor may well give most of the marks.
        return summary.assign(count=factor * summary["count"])
    factor **= 2  # Clicking one card again and again is no honest interest, so it counts for less.
    factor *= cap(user, factor * amount, 0.999)
    return summary.assign(value=factor * summary["value"], exposure=factor * summary["exposure"])


def _standardise(marks: pd.DataFrame) -> FloatArray:
    """Take out how strict each rater is, compared with others' marks of the same photos."""

    def shrunk_means(group: IntArray, values: FloatArray) -> np.ndarray:
        return (np.bincount(group, values) / (np.bincount(group) + _PRIOR_MARKS))[group]

    value = marks["value"].to_numpy()
    low, high = np.quantile(value, 0.01, method="higher"), np.quantile(value, 0.99, method="lower")
    if low < high:  # A 55 among marks from 1 to 5 would make all the others look equal.
        value = value.clip(2 * low - high, 2 * high - low)
    value = value - value.mean()
    (user, _), (photo, _) = pd.factorize(marks["user"]), pd.factorize(marks["photo"])
    quality = np.zeros(len(value))
    for _ in range(3):
        strictness = shrunk_means(user, value - quality)
        quality = shrunk_means(photo, value - strictness)
    value = value - strictness
    spread = value.std()
    return (value - value.mean()) / spread if spread > 1e-9 else np.zeros(len(value))


def _pool(rows: Responses, item: IntArray) -> Observations:
    """Take the mean of everybody's rows about one photo, or one pair. They are sorted by item."""
    codes = rows.photo if rows.loser is None else rows.photo * len(item) + rows.loser
    _, first, cell = np.unique(codes, return_index=True, return_inverse=True)
    weight: np.ndarray = np.bincount(cell, rows.weight)
    value = np.bincount(cell, rows.weight * rows.value) / weight
    one_hot = sparse.eye_array(len(item), format="csr")
    design, group = one_hot[rows.photo[first]], item[rows.photo[first]]
    if rows.kind == "clicks":
        return Observations(design, value, weight, group)
    scatter = float(rows.weight @ (rows.value - value[cell]) ** 2)
    if rows.loser is None:
        return Observations(design, value, weight, group, scatter)
    return Observations(design - one_hot[rows.loser[first]], value, weight, None, scatter)


class SharedTaste(NamedTuple):
    """A photo's new score is `base` times its old one, plus these terms."""

    base: float
    signal_weights: FloatArray
    embedding_weights: FloatArray
    embedding_variances: FloatArray
    effects: FloatArray
    outlier_effects: FloatArray
    effect_variances: FloatArray
    """For each photo, and last for one without feedback."""
    confidence: float
    """The probability that the feedback adds something to the old score."""


def fit_shared(photos: "Learner", score: FloatArray, rows: Responses) -> SharedTaste:
    """Fit the weights on the best-measured photos, and then the effects of all."""
    data = _pool(rows, photos.item)
    units = np.array([photos.spread(score), *map(photos.spread, photos.signals.T / _SIGNAL_SCALE)])
    units[units < 1e-6] = np.inf

    def features(numbers: IntArray) -> FloatArray:
        known = np.column_stack([score[numbers], photos.signals[numbers]]) / units
        return np.hstack([known, photos.embeddings(numbers)])

    trust, weight = _bound_influence(data) if rows.kind == "clicks" else (np.ones(1), data.weight)
    sample, numbers = replace(data, weight=weight).subset(_best_measured(data))
    centred = features(numbers)
    centred -= (mean := centred.mean(0))
    posterior = fit_posterior(sample, centred)

    data, numbers = data.subset(np.arange(len(data.value)))
    parts = np.array_split(numbers, len(numbers) // MAX_PHOTOS + 1)
    predicted = np.vstack([(features(part) - mean) @ posterior.weights.T for part in parts])
    (effects, outliers), weight = np.zeros((2, len(score))), np.zeros(len(score) + 1)
    effects[numbers] = posterior.effects(data, predicted)
    if trust.min() < 1:  # Their clicks still count for their own item.
        explained = predicted @ posterior.shares + effects[numbers]
        outliers[numbers] = (1 - trust) * EffectEquations(data, _OUTLIER_EFFECT).solve(explained)
    weight[numbers] = data.weight @ abs(data.design)

    weights = posterior.shares @ posterior.weights
    weights[0] += posterior.null * posterior.base
    known = weights[: len(units)] / units
    return SharedTaste(
        base=float(known[0]),
        signal_weights=known[1:],
        embedding_weights=weights[len(units) :],
        embedding_variances=posterior.variances[len(units) :] * (1 - posterior.null),
        effects=effects,
        outlier_effects=outliers,
        effect_variances=posterior.effect_variances(weight),
        confidence=1 - posterior.null,
    )


def _bound_influence(clicks: Observations) -> tuple[FloatArray, FloatArray]:
    """Return how far each photo's item is trusted, and weights under which no item dominates.

    An item with an outlier among its photos counts for little, and the busiest items are capped.
    Otherwise one photo could make the noise in all other items look like an effect.
    """
    assert clicks.group is not None
    item, expected = clicks.group, clicks.weight
    # Anscombe's residuals of Poisson counts are nearly standard normal.
    z = 2 * abs(np.sqrt((clicks.value + 1) * expected + 3 / 8) - np.sqrt(expected + 3 / 8))
    dispersion = max(np.quantile(z, 0.95, method="lower") / 1.96, 1)
    limit = dispersion * max(np.sqrt(2 * np.log(len(z))), 3.4)  # About the largest by chance.
    trust = (limit / pd.Series(z).groupby(item).transform("max").to_numpy().clip(limit)) ** 8
    totals = np.bincount(item, trust * expected)
    most = 2 * np.quantile(totals[totals > 0], 0.99, method="lower")
    return trust, trust * expected * (most / totals.clip(most))[item]


def _best_measured(data: Observations) -> IntArray:
    """Choose observations by whole items, as photos are compared within them."""
    if data.group is None:
        return np.sort(np.argsort(-data.weight, kind="stable")[:MAX_PAIRS])
    means = np.bincount(data.group, data.weight) / np.bincount(data.group).clip(1)
    is_alone = np.bincount(data.group) < 2
    return np.sort(np.lexsort((-means[data.group], is_alone[data.group]))[:MAX_PHOTOS])


Problem = tuple[FloatArray, FloatArray]
"""One user's features and residuals, scaled so that all rows are equally noisy."""


def fit_personal(photos: "Learner", score: FloatArray, rows: Responses) -> pd.DataFrame:
    """Return weights of the embeddings by user: a ridge regression of what `score` leaves.

    How far users differ is estimated from many together, so that one user's luck is no taste.
    """
    score, amount = score - score[rows.photo].mean(), rows.weight
    if rows.kind == "clicks":  # A click rate is relative to its item's.
        group, amount = photos.item[rows.photo], rows.weight * (rows.value + 1)
        sums = np.bincount(group, rows.weight * score[rows.photo], len(score))
        weights = np.bincount(group, rows.weight, len(score))
        score = score - (sums / np.maximum(weights, 1e-300))[photos.item]

    user, names = rows.user.cat.codes.to_numpy(int), rows.user.cat.categories
    amounts = np.bincount(user, amount, len(names))
    chosen = np.flatnonzero((amounts > MIN_FEEDBACK - 0.5) & (names != ""))
    chosen = chosen[np.argsort(-amounts[chosen], kind="stable")[:MAX_USERS]]
    by_user, rng = Groups.by(user, np.arange(len(user)), len(names)), np.random.default_rng(0)

    def problem(number: np.integer) -> Problem:
        theirs = by_user[int(number)]
        theirs = theirs if len(theirs) <= MAX_ROWS else rng.choice(theirs, MAX_ROWS, replace=False)
        return _user_problem(rows.where(theirs), score, photos.embeddings)

    sample = [*map(problem, chosen[:: len(chosen) // _SAMPLED_USERS + 1])]
    if not sample or not (scale := _user_scale(sample)):
        return pd.DataFrame(photos.embeddings(np.zeros(0, int)))
    axes = _user_axes(sample, scale)
    tastes = [axes @ _ridge(x @ axes, residuals, scale) for x, residuals in map(problem, chosen)]
    return pd.DataFrame(np.array(tastes), names[chosen])


def _user_problem(
    rows: Responses, score: FloatArray, embeddings: Callable[[IntArray], FloatArray]
) -> Problem:
    x, value, weight = embeddings(rows.photo), rows.value, rows.weight
    if rows.kind == "clicks":  # How much this user clicks is no taste.
        rate = max(float(np.average(value + 1, weights=weight)), 1e-9)
        value, weight = (value + 1) / rate - 1, weight * rate
    residuals = value - score[rows.photo]
    if rows.loser is None:
        x, residuals = (v - np.average(v, axis=0, weights=weight) for v in (x, residuals))
    else:
        x, residuals = x - embeddings(rows.loser), residuals + score[rows.loser]
    return x * np.sqrt(weight)[:, None], residuals * np.sqrt(weight)


def _user_scale(users: list[Problem]) -> float:
    """Choose the ridge's prior scale by marginal likelihood, each user with noise of their own."""
    each = np.zeros((len(users), len(_USER_SCALES)))
    for n, (x, residuals) in enumerate(users):
        variances, axes = np.linalg.eigh(x @ x.T)
        signal = variances.clip(0)[:, None] * _USER_SCALES**2
        explained = (residuals @ axes) ** 2 @ (signal / (1 + signal))
        explained /= residuals @ residuals + 1e-9
        each[n] = -((len(residuals) - 1) * np.log1p(-explained) + np.log1p(signal).sum(0)) / 2
    log_odds = each.sum(0)
    if len(users) >= _FEW_USERS:  # One odd visitor must not give all the others a taste.
        log_odds -= each.max(0).clip(0)
    return float(_USER_SCALES[log_odds.argmax()]) if log_odds.max() > _MIN_LOG_ODDS else 0.0


def _user_axes(users: list[Problem], scale: float) -> FloatArray:
    """Stretch the features along the directions in which these users' tastes differ.

    Their total variance stays. A few users stretch them little.
    """
    tastes = np.array([_ridge(x, residuals, scale) for x, residuals in users])
    gram = np.sum([x.T @ x for x, _ in users[:_FEW_USERS]], axis=0)
    covariance, trust = tastes.T @ tastes, len(users) / (len(users) + _FEW_USERS)
    covariance *= trust * np.trace(gram) / max(np.vdot(covariance, gram), 1e-30)
    return np.linalg.cholesky(covariance + (1 - trust) * np.eye(len(gram)))


def _ridge(x: FloatArray, y: FloatArray, scale: float) -> FloatArray:
    return np.linalg.solve(x @ x.T + np.eye(len(y)) / scale**2, y) @ x
