"""What a pick says about itself: why it was chosen, and the user's photo that it resembles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.errors import InputError
from puelvis.site.picks.filters import OwnPhotos
from puelvis.site.picks.stage import Annotator

if TYPE_CHECKING:
    from puelvis.core.arrays import IntArray
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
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


class Reason(Annotator):
    name = "reason"
    words = ("they liked it",)

    def annotate(self, candidates: Candidates) -> None:
        index, own, photos = candidates.index, candidates.own, candidates.picks["photo"]
        assert own
        nearest, near = candidates.nearest_own
        # A reason is shown too, so a photo that the site hides cannot be one.
        is_shown = index.is_shown
        if is_shown is not None and not is_shown.take(nearest, mode="clip").all():
            shown = own.only(is_shown.take(own.photos, mode="clip") | (own.photos < 0))
            nearest, near = shown.nearest(index.embeddings(photos))
        for_them = candidates.is_personal[:, None]
        if len(liked := candidates.request.liked):
            theirs = OwnPhotos(liked[None], index.embeddings(liked[None]))
            nearest_liked, near_liked = theirs.nearest(index.embeddings(photos))
            nearest = np.where(near_liked > near, nearest_liked, nearest)
            candidates.say(self, np.isin(candidates.photos, liked) & for_them)
        candidates.picks["reason"] = np.where(candidates.is_pick & for_them, nearest, -1)


class Dimensions(Annotator):
    name = "size"

    def load(self, index: Index) -> bool:
        # As objects, an unknown side is None. Few distinct numbers occur, so they are shared.
        sides = np.array([index.column("width"), index.column("height")])
        if not sides.any():
            return False
        self._sides = np.array([None, *range(1, sides.max() + 1)], object)[sides]
        return True

    def annotate(self, candidates: Candidates) -> None:
        picks = candidates.picks
        picks["width"], picks["height"] = self._sides.take(picks["photo"], axis=1)
