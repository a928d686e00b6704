"""Step 4, reasons: which of the user's photos a pick is like, and why it was chosen, in words."""

from enum import IntEnum

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.ranking.looks import likeness

_CELLS_AT_ONCE = 2**22


class Ground(IntEnum):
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


def nearest_of(
    looks: FloatArray, theirs: FloatArray, counts: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return the nearest of (lists, m, width) to each of (lists, n, width), and how near it is.

    Only those of `theirs` count that are true in (lists, m). With none, the likeness is -inf.
    """
    nearest, near = np.empty(looks.shape[:2], int), np.empty(looks.shape[:2], np.float32)
    for span in spans(looks.shape[1], _CELLS_AT_ONCE // (len(looks) * theirs.shape[1])):
        dots = np.where(counts[:, None], likeness(looks[:, span], theirs), -np.inf)
        nearest[:, span], near[:, span] = dots.argmax(2), np.maximum.reduce(dots, axis=2)
    return nearest, near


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
