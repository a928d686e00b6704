"""What the steps from scores to picks pass along: a query, its candidates, and the picks.

A photo is its place in the catalogue, and -1 is none. Each row is one list: a user and an item.
"""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray

NO_PHOTOS = np.empty(0, np.int64)


class Given(NamedTuple):
    """Photos of the user's that came with the query."""

    encoded: FloatArray
    embeddings: FloatArray


class Query(NamedTuple):
    """What holds for all the lists of one call."""

    k: int
    personal: float
    variety: float
    exclude: IntArray = NO_PHOTOS
    among: IntArray | None = None
    liked: IntArray = NO_PHOTOS
    given: Given | None = None


class Candidates(NamedTuple):
    """The photos of each list's item, padded to shape (lists, photos)."""

    photos: IntArray
    is_real: BoolArray
    is_others: BoolArray
    """Real, and not the asking user's own."""
    typicality: FloatArray
    """The merit in a visitor's order."""
    groups: IntArray
    """Shape (3, lists, photos): each one's author, view and shot."""


class Merit(NamedTuple):
    """How good each candidate is for its list's user."""

    values: FloatArray
    spread: FloatArray | float
    """Per list: what one standard deviation is worth."""
    suits: BoolArray
    """Whether the user's taste raised it."""


class Picks(NamedTuple):
    """Shape (lists, k)."""

    photos: IntArray
    scores: FloatArray
    reasons: IntArray
    """The user's photo that is most like each pick. -2 - n is the n-th of those given."""
    grounds: IntArray
    """Why each was chosen, as `reasons.Ground` flags."""
