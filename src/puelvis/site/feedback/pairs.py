"""Chooses the pair of photos that an editor's next choice would teach most about."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.feedback.photos import axis_weights, is_showable, places_of
from puelvis.site.model.record import keys_of

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel

_DRAWN, _COMPARED = 4096, 256
_REMEMBERED = 512
"""So many of the latest choices shape the next pair, which bounds its cost."""
_TASTE = 0.5
"""The spread that the editor's taste is expected to have, in units of a choice's noise."""


class Question(NamedTuple):
    item: str
    left: str
    right: str


def next_pair(
    model: "SavedModel",
    choices: Sequence[tuple[str, str]],
    skipped: Sequence[tuple[str, str]] = (),
) -> Question | None:
    """Return two showable photos of one item, or None where no new pair is left.

    Of some hundred random pairs, it is the one whose answer would settle most of what the choices
    so far leave open. The same arguments give the same pair.

    Args:
        choices: The (winner, loser) of each choice so far. Unknown photos are ignored.
        skipped: Pairs not to offer.
    """
    catalogue = model.catalogue
    rng = np.random.default_rng([len(choices), len(skipped)])
    asked = _places(model, [*choices, *skipped])
    pairs = _drawn(model, asked, rng)
    if not len(pairs):
        return None
    made = asked[: len(choices)]
    made = made[(made >= 0).all(1)][-_REMEMBERED:]
    best = pairs[0]
    if model.embeddings is not None:
        looks = (
            axis_weights(model)
            * model.embeddings[catalogue["row"].to_numpy()[np.vstack([pairs, made])]]
        )
        gaps = _TASTE * (looks[:, 0] - looks[:, 1])
        best = pairs[_information(gaps[: len(pairs)], gaps[len(pairs) :]).argmax()]
    return Question(
        catalogue["item"].iloc[best[0]], *catalogue["photo"].iloc[rng.permutation(best)]
    )


def _information(offered: FloatArray, made: FloatArray) -> FloatArray:
    """Return how much variance an answer to each offered pair would take from all of them.

    The arguments are differences of features, shape (pairs, width). Close calls get no favour:
    their answers look like noise, and so they taught less.
    """
    covariance = np.linalg.inv(np.eye(made.shape[1]) + made.T @ made)
    between = offered @ covariance @ offered.T
    return (between**2).sum(1) / (1 + between.diagonal())


def _places(model: "SavedModel", pairs: Sequence[tuple[str, str]]) -> IntArray:
    photos = [photo for pair in pairs for photo in pair]
    return places_of(model, keys_of(photos)).reshape(-1, 2)


def _drawn(model: "SavedModel", asked: IntArray, rng: np.random.Generator) -> IntArray:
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
