"""Chooses the pair of photos that an editor's next choice would teach most about."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.feedback.learner import axis_weights, is_showable
from puelvis.site.feedback.summary import photo_numbers
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import keys_of

_DRAWN, _COMPARED = 4096, 256
_REMEMBERED = 512
"""So many of the latest choices shape the next pair, which bounds its cost."""
_TASTE_SCALE = 0.5
"""The prior standard deviation of the editor's taste, in units of a choice's noise."""


class Question(NamedTuple):
    item: str
    left: str
    right: str


def next_pair(
    model: SavedModel,
    choices: Sequence[tuple[str, str]],
    skipped: Sequence[tuple[str, str]] = (),
) -> Question | None:
    """Return two showable photos of one item, or None where no new pair is left.

    Of some hundred random pairs, it is the one whose answer would most reduce the variance that
    the choices so far leave. The same arguments give the same pair.

    Args:
        choices: The (winner, loser) of each choice so far. Unknown photos are ignored.
        skipped: Pairs not to offer.
    """
    catalogue = model.catalogue
    rng = np.random.default_rng([len(choices), len(skipped)])
    asked = photo_numbers(model, keys_of([*chain(*choices, *skipped)])).reshape(-1, 2)
    pairs = _draw_pairs(model, asked, rng)
    if not len(pairs):
        return None
    made = asked[: len(choices)]
    made = made[(made >= 0).all(1)][-_REMEMBERED:]
    rows = catalogue["row"].to_numpy()[np.vstack([pairs, made])]
    embeddings = axis_weights(model) * model.embeddings[rows]
    gaps = _TASTE_SCALE * (embeddings[:, 0] - embeddings[:, 1])
    best = pairs[_information(gaps[: len(pairs)], gaps[len(pairs) :]).argmax()]
    return Question(
        catalogue["item"].iloc[best[0]], *catalogue["photo"].iloc[rng.permutation(best)]
    )


def _information(offered: FloatArray, made: FloatArray) -> FloatArray:
    """Return how much variance an answer to each offered pair would take from all of them.

    The arguments are differences of features, shape (pairs, width). Close calls get no favour:
    their answers are mostly noise.
    """
    covariance = np.linalg.inv(np.eye(made.shape[1]) + made.T @ made)
    between = offered @ covariance @ offered.T
    return (between**2).sum(1) / (1 + between.diagonal())


def _draw_pairs(model: SavedModel, asked: IntArray, rng: np.random.Generator) -> IntArray:
    """Draw pairs of showable photos of one item that are no near-duplicates, and are new."""
    catalogue = model.catalogue
    photos = np.flatnonzero(is_showable(model))
    if len(photos) < 2:
        return np.zeros((0, 2), int)
    # The catalogue is sorted by item, so a photo's partner is drawn from those that follow it.
    items = catalogue["item"].array
    is_first = np.append(True, items[1:] != items[:-1])
    item = np.cumsum(is_first)[photos]
    later = np.searchsorted(item, item, "right") - np.arange(len(photos)) - 1
    ends = np.cumsum(later)
    if ends[-1] <= _DRAWN + len(asked):
        numbers = rng.permutation(ends[-1])
        first = np.searchsorted(ends, numbers, "right")
        second = first + ends[first] - numbers
    else:  # By photo and not by pair, or the largest item would get nearly all.
        first = rng.choice(np.flatnonzero(later), _DRAWN)
        second = first + rng.integers(1, later[first], endpoint=True)
    pairs = photos[np.column_stack([first, second])]
    shot = catalogue["duplicates"].to_numpy()[pairs]
    code = np.array([len(catalogue), 1])
    is_new = ~np.isin(pairs @ code, np.sort(asked, axis=1) @ code)
    return pairs[is_new & (shot[:, 0] != shot[:, 1])][:_COMPARED]
