"""Each user's own taste: a ridge regression of what the shared merit leaves of their feedback."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.site.feedback.observations import Rows

MIN_WEIGHT = 5
"""A user needs so many marks, choices or clicks."""
MAX_USERS, MAX_ROWS = 10_000, 400
"""The users with the most feedback get a taste, each from at most so many rows."""
_SPREADS = np.array([0.05, 0.1, 0.2, 0.4, 0.8, 1.6])
_JUDGED, _FEW_USERS = 400, 30
_CONVINCING = 3
"""The log of the odds that users differ, below which nobody gets a taste of their own."""


def tastes(
    rows: Rows, merit: FloatArray, features: Callable[[IntArray], FloatArray], is_clicks: bool
) -> tuple[pd.Index, FloatArray]:
    """Return the users who have a taste of their own, and their weights of the features.

    How far users differ is judged from many together, so that one user's luck is not a taste.
    """
    user, names = pd.factorize(rows.user)
    amounts = np.bincount(user, rows.weight * (rows.value + 1) if is_clicks else rows.weight)
    chosen = np.flatnonzero((amounts > MIN_WEIGHT - 0.5) & (names != ""))
    chosen = chosen[np.argsort(-amounts[chosen], kind="stable")[:MAX_USERS]]
    by_user = Groups.by(user, np.arange(len(user)), len(names))
    rng = np.random.default_rng(0)

    def equations(number: int) -> tuple[FloatArray, FloatArray]:
        """Return features and residuals, scaled so that each row has noise of the same size."""
        own = by_user[number]
        own = own if len(own) <= MAX_ROWS else rng.choice(own, MAX_ROWS, replace=False)
        photo, value, weight = rows.photo[own], rows.value[own], rows.weight[own]
        looks, shared = features(photo), merit[photo]
        if rows.loser is not None:
            looks, value = looks - features(rows.loser[own]), value + merit[rows.loser[own]]
        elif is_clicks:  # How much this user clicks is no taste.
            rate = max(float(np.average(value + 1, weights=weight)), 1e-9)
            value, weight = (value + 1) / rate - 1, weight * rate
        left = value - shared
        if rows.loser is None:
            looks, left = (v - np.average(v, axis=0, weights=weight) for v in (looks, left))
        return looks * np.sqrt(weight)[:, None], left * np.sqrt(weight)

    judged = [equations(number) for number in chosen[:: len(chosen) // _JUDGED + 1].tolist()]
    if not judged or not (spread := _spread(judged)):
        return names[:0], features(np.zeros(0, int))
    axes = _axes(judged, spread)
    each = (equations(number) for number in chosen.tolist())
    return names[chosen], np.array([axes @ _ridge(x @ axes, left, spread) for x, left in each])


def _axes(users: list[tuple[FloatArray, FloatArray]], spread: float) -> FloatArray:
    """Stretch the features along the directions in which these users' tastes were found to differ.

    Their total variance stays. A few users stretch them little.
    """
    found = np.array([_ridge(looks, left, spread) for looks, left in users])
    gram = np.sum([looks.T @ looks for looks, _ in users[:_FEW_USERS]], axis=0)
    covariance, trust = found.T @ found, len(users) / (len(users) + _FEW_USERS)
    covariance *= trust * np.trace(gram) / max(np.vdot(covariance, gram), 1e-30)
    return np.linalg.cholesky(covariance + (1 - trust) * np.eye(len(gram)))


def _spread(users: list[tuple[FloatArray, FloatArray]]) -> float:
    """Choose the ridge's strength by marginal likelihood, each user with noise of their own."""
    gains = np.zeros(len(_SPREADS))
    for looks, left in users:
        variances, axes = np.linalg.eigh(looks @ looks.T)
        signal = variances.clip(0)[:, None] * _SPREADS**2
        explained = (left @ axes) ** 2 @ (signal / (1 + signal)) / (left @ left + 1e-9)
        gains -= ((len(left) - 1) * np.log1p(-explained) + np.log1p(signal).sum(0)) / 2
    return float(_SPREADS[gains.argmax()]) if gains.max() > _CONVINCING else 0.0


def _ridge(looks: FloatArray, left: FloatArray, spread: float) -> FloatArray:
    return np.linalg.solve(looks @ looks.T + np.eye(len(left)) / spread**2, left) @ looks
