"""Turns what the stages said of a pick into a sentence. Each phrase is one bit of a number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.errors import InputError

if TYPE_CHECKING:
    from puelvis.core.arrays import IntArray
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.stage import Stage

_MAX_PHRASES = 62
_ONLY_PHOTO = 1 << _MAX_PHRASES


class Why(dict[int, str]):
    """Maps a pick's bits to its sentence."""

    def __init__(self, stages: Sequence[Stage], is_only_photo: np.ndarray) -> None:
        phrases = [(stage, n) for stage in stages for n in range(len(stage.words))]
        if len(phrases) > _MAX_PHRASES:
            raise InputError(f"The stages may have {_MAX_PHRASES} phrases for `why` at most.")
        self._bits = {phrase: 1 << place for place, phrase in enumerate(phrases)}
        self._fixed = is_only_photo * _ONLY_PHOTO

    def always(self, stage: Stage, truths: Sequence[np.ndarray]) -> None:
        """Note the catalogue's photos that each of a stage's phrases is true of, whoever asks."""
        for phrase, is_true in enumerate(truths):
            self._fixed[np.asarray(is_true)] |= self._bits[stage, phrase]

    def bits(self, candidates: Candidates) -> IntArray:
        bits = self._fixed.take(candidates.picks["photo"])
        for phrase, is_true in candidates.said.items():
            bits |= is_true.take(candidates.cells) * self._bits[phrase]
        for phrase, is_true in candidates.said_of_picks.items():
            bits |= is_true * self._bits[phrase]
        return bits

    def __missing__(self, bits: int) -> str:
        said = ["the only photo to show"] if bits & _ONLY_PHOTO else []
        for (stage, n), bit in self._bits.items():
            if bits & bit:
                said = [stage.words[n]] if stage.speaks_alone else [*said, stage.words[n]]
        sentence = "; ".join(said) or "the best of what is left"
        return self.setdefault(bits, f"{sentence[0].upper()}{sentence[1:]}.")
