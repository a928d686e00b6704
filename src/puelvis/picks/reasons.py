"""Step 4, reasons: which of the user's photos a pick is like, and why it was chosen, in words."""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.geometry.projection import similarity

_CELLS_AT_ONCE = 2**22


class Ground:
    """The bits of a pick's grounds. Those from FLAW up hold the number of its flaw."""

    SUITS = 1
    LIKED = 2
    """The photo that it resembles is one that they liked, and not one that they took."""
    ITSELF_LIKED = 4
    VARIES = 8
    TYPICAL = 16
    CROWD = 32
    BOOSTED = 64
    RECENT = 128
    FLAW = 256


class Theirs(NamedTuple):
    """The photos of each list's user, shape (lists, photos), or (1, photos) if all share one."""

    photos: IntArray
    embeddings: FloatArray
    is_real: BoolArray | None = None
    """False for padding, if there is any."""


def nearest_of(embeddings: FloatArray, theirs: Theirs) -> tuple[IntArray, FloatArray]:
    """Return their nearest to each of (lists, n, width), and the similarity; or -1 and -inf."""
    (lists, count, _), depth = embeddings.shape, theirs.photos.shape[1]
    if not depth:
        return np.full((lists, count), -1), np.full((lists, count), -np.inf)
    if count > 1 and lists * count * depth > _CELLS_AT_ONCE:
        nearest, near = zip(
            *(nearest_of(half, theirs) for half in np.array_split(embeddings, 2, axis=1)),
            strict=True,
        )
        return np.hstack(nearest), np.hstack(near)
    dots = similarity(embeddings, theirs.embeddings)
    if theirs.is_real is None:
        return theirs.photos.take(dots.argmax(2)), np.maximum.reduce(dots, axis=2)
    dots = np.where(theirs.is_real[:, None], dots, -np.inf)
    photos = np.where(theirs.is_real, theirs.photos, -1)
    return np.take_along_axis(photos, dots.argmax(2), axis=1), dots.max(2)


def in_words(grounds: int, flaws: list[str], boost_column: str) -> str:
    """Say why a photo was picked. `flaws` names each flaw's number."""
    if flaw := flaws[grounds // Ground.FLAW]:
        return f"Flawed ({flaw}), but nothing better is left."
    suits = "like a photo they liked" if grounds & Ground.LIKED else "suits their taste"
    phrases = {
        Ground.SUITS: "they liked it" if grounds & Ground.ITSELF_LIKED else suits,
        Ground.TYPICAL: "typical of the item",
        Ground.CROWD: "suits most users",
        Ground.BOOSTED: f"high in {boost_column}",
        Ground.RECENT: "recent",
        Ground.VARIES: "adds variety",
    }
    said = "; ".join(words for bit, words in phrases.items() if grounds & bit)
    return f"{said[0].upper()}{said[1:]}." if said else "The best of what is left."
