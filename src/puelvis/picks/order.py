"""Step 3, order: the best first, each shot once, spread over views and authors, junk last."""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.picks.query import Candidates, Merit

_REPEAT_COST, _VIEW_WEIGHT, _RISES_UNTIL = 2 / 3, 2, 8
"""At a variety of 1, what an author's second photo costs, in standard deviations per earlier pick.

A view's second photo costs twice that. So the first picks go by merit, and later ones by variety.
"""
_MAX_REPEATS = 12
"""Each earlier pick of its author or view adds to a photo's cost, up to so many times the first."""
_DEAREST = _REPEAT_COST * _MAX_REPEATS * _RISES_UNTIL


class Chosen(NamedTuple):
    """Shape (lists, k)."""

    cells: IntArray
    """Places among all the lists' candidates, back to back."""
    scores: FloatArray
    """They fall along a list, to -inf where it has run out."""
    varies: BoolArray
    """Whether a better photo was passed over for variety's sake."""


def junk_last(merit: Merit, is_flawed: BoolArray) -> Merit:
    """Put each flawed photo below whatever variety can do to a sound one."""
    if not np.count_nonzero(is_flawed):
        return merit
    drop = np.ptp(merit.values, axis=1, keepdims=True) + (_DEAREST + 1) * merit.spread
    return merit._replace(values=merit.values - is_flawed * drop)


def choose(
    candidates: Candidates, merit: Merit, is_allowed: BoolArray, k: int, variety: float
) -> Chosen:
    """Take picks one at a time, so that a short list is the start of a longer one."""
    groups, starts = candidates.groups, np.arange(0, is_allowed.size, is_allowed.shape[1])
    in_a_row, cost = groups.reshape(3, -1, 1), _REPEAT_COST * variety * merit.spread
    left = np.where(is_allowed, merit.values, -np.inf)
    best = left.argmax(1) + starts
    cells, plain, scores = [best], [best], [left.take(best)]
    repeats = np.zeros(left.shape)
    for earlier in range(1, k):
        is_same = groups == in_a_row.take(best, axis=1)
        same_author, same_view, same_shot = is_same[0], is_same[1], is_same[2]
        left[same_shot] = -np.inf
        repeats = np.minimum(repeats + same_author + _VIEW_WEIGHT * same_view, _MAX_REPEATS)
        now = left - cost * min(earlier, _RISES_UNTIL) * repeats
        cells.append(best := now.argmax(1) + starts)
        plain.append(left.argmax(1) + starts)
        scores.append(now.take(best))
    chosen = np.array(cells).T
    return Chosen(chosen, np.array(scores).T, chosen != np.array(plain).T)
