"""Step 3, order: the best first, each shot once, spread over views and authors, junk last."""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.ranking.query import Candidates, Merit

_REPEAT_COSTS = 2.0
"""At a variety of 1, in standard deviations: for an author's second photo, and for a view's."""


class Chosen(NamedTuple):
    """Shape (lists, k)."""

    places: IntArray
    """Among the list's candidates."""
    scores: FloatArray
    """They fall along a list, to -inf where it has run out."""
    varies: BoolArray
    """Whether a better photo was passed over for variety's sake."""


def junk_last(merit: Merit, is_flawed: BoolArray) -> Merit:
    """Put each flawed photo below whatever variety can do to a sound one."""
    drop = np.ptp(merit.values, axis=1, keepdims=True) + (2 * _REPEAT_COSTS + 1) * merit.spread
    return merit._replace(values=merit.values - is_flawed * drop)


def choose(
    candidates: Candidates, merit: Merit, is_allowed: BoolArray, k: int, variety: float
) -> Chosen:
    """Take picks one at a time, so that a short list is the start of a longer one."""
    groups, lists = candidates.groups, np.arange(len(is_allowed))
    left = now = np.where(is_allowed, merit.values, -np.inf)
    cost = _REPEAT_COSTS * variety * merit.spread
    is_repeat = np.zeros(groups.shape, bool)
    places, scores, plain = [], [], []
    for step in range(1, k + 1):
        places.append(best := now.argmax(1))
        scores.append(now[lists, best])
        plain.append(left.argmax(1))
        if step < k:
            is_repeat |= groups == groups[:, lists, best, None]
            left[is_repeat[2]] = -np.inf
            now = left - cost * np.add(is_repeat[0], is_repeat[1], dtype=float)
    chosen, unvaried = np.array([places, plain]).mT
    return Chosen(chosen, np.array(scores).T, chosen != unvaried)
