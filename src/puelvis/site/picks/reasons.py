"""What a pick says about itself: why it was chosen, and what its card needs to know of it."""

from collections.abc import Mapping
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.site.picks.filters import OwnPhotos
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import Candidates
from puelvis.site.picks.stage import Annotator, Reason, Signal

CODES = ("pinned", "query", "history", "taste", "feedback", "signal", "known_for", "appeal")
"""The codes of reasons, the strongest first."""
_CACHED_PHOTOS = 2**16
_LIKE_A_PHOTO = 4.0
"""The likeness from which a pick is said to be like one of the user's photos."""


class Explanation(NamedTuple):
    """A pick's reasons, the strongest first, and their sentence for a visitor."""

    reasons: tuple[Reason, ...] = ()
    why: str = ""

    def with_reason(self, reason: Reason) -> "Explanation":
        """A pin is the whole reason for its pick. Appeal is put into words only if it is alone."""
        if not self.reasons:
            return Explanation((reason,), _sentence(reason.words))
        if any(reason.data == other.data for other in self.reasons):
            return self
        reasons = sorted([reason, *self.reasons], key=lambda each: CODES.index(each.data["code"]))
        if reasons[0].data["code"] == "pinned":
            reasons = reasons[:1]
        words = "; ".join([each.words for each in reasons if each.data["code"] != "appeal"])
        return Explanation(tuple(reasons), _sentence(words))


_NO_REASONS = Explanation()


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


class Explanations:
    """Gathers each pick's reasons: those of its photo, whoever asks, and those of the request."""

    def __init__(self, stands_out: Mapping[Signal, BoolArray]) -> None:
        self._of_photo = lru_cache(_CACHED_PHOTOS)(partial(_explain_photo, stands_out))

    def of(self, candidates: Candidates) -> np.ndarray:
        """Return an `Explanation` for each pick, in the shape (lists, k)."""
        photos = candidates.picks["photo"]
        found = list(map(self._of_photo, photos.ravel().tolist()))
        for reason, is_true in candidates.claims:
            for pick in np.flatnonzero(is_true.take(candidates.cells)).tolist():
                found[pick] = found[pick].with_reason(reason)
        for pick, reason in candidates.reasons:
            found[pick] = found[pick].with_reason(reason)
        return np.fromiter(found, object, len(found)).reshape(photos.shape)


def _explain_photo(stands_out: Mapping[Signal, BoolArray], photo: int) -> Explanation:
    reasons = (signal.reason(photo) for signal, mask in stands_out.items() if mask[photo])
    return reduce(Explanation.with_reason, reasons, _NO_REASONS)


class Taste(Annotator):
    """Names the user's own or liked photo that shows the same subject as a pick."""

    name = "reason"
    only_if_alike: bool = True
    """Without it, `Pick.reason` is their nearest photo, however unlike the pick that is."""

    def annotate(self, candidates: Candidates) -> None:
        index, photos = candidates.index, candidates.picks["photo"]
        is_asked = candidates.is_pick & candidates.is_personal[:, None]
        if not np.count_nonzero(is_asked):
            candidates.picks["reason"] = np.full(photos.shape, -1)
            return
        nearest = _nearest_photos(candidates)
        is_asked &= nearest != -1
        likeness = index.likeness
        subjects = likeness.of(_embeddings_of(candidates, np.array([photos, nearest])))
        is_alike = is_asked & (likeness.deviations(np.vecdot(*subjects)) > _LIKE_A_PHOTO)
        is_named = is_alike if self.only_if_alike else is_asked
        candidates.picks["reason"] = np.where(is_named, nearest, -1)

        liked, picks = set(candidates.request.liked.tolist()), np.flatnonzero(is_alike)
        pairs = zip(photos.take(picks).tolist(), nearest.take(picks).tolist(), strict=True)
        for pick, (photo, theirs) in zip(picks.tolist(), pairs, strict=True):
            words = "like a photo that you took"
            if theirs in liked:
                words = "you liked this photo" if theirs == photo else "like a photo that you liked"
            data = {"code": "taste", "photo": index.photo_id(theirs)}
            candidates.reasons.append((pick, Reason(words, data)))


def _nearest_photos(candidates: Candidates) -> IntArray:
    """Return the own or liked photo that is nearest to each pick."""
    index, own, photos = candidates.index, candidates.own, candidates.picks["photo"]
    nearest, near = candidates.nearest_own
    # It is shown beside the pick, so a photo that the site hides will not do.
    is_shown = index.is_shown
    if is_shown is not None and not is_shown.take(nearest, mode="clip").all():
        shown = own.only(is_shown.take(own.photos, mode="clip") | (own.photos < 0))
        nearest, near = shown.nearest(index.embeddings(photos))
    if len(candidates.request.liked):
        liked = candidates.request.liked[None]
        theirs = OwnPhotos(liked, index.embeddings(liked))
        nearest_liked, near_liked = theirs.nearest(index.embeddings(photos))
        nearest = np.where(near_liked > near, nearest_liked, nearest)
    return nearest


def _embeddings_of(candidates: Candidates, photos: IntArray) -> FloatArray:
    """Look up photos of the catalogue, and those that came with the request."""
    embeddings = candidates.index.embeddings(np.maximum(photos, 0))
    if given := candidates.request.given:
        is_given = photos < -1
        embeddings[is_given] = given.embeddings[-2 - photos[is_given]]
    return embeddings


class Details(Annotator):
    """Gives each pick its size and its caption, or None where they are unknown."""

    name = "size"

    def load(self, index: Index) -> bool:
        self._columns = {}
        for name in ("width", "height"):
            if (sides := index.column(name)).any():
                # Few distinct numbers occur, so the photos share their objects.
                self._columns[name] = np.array([None, *range(1, sides.max() + 1)], object)[sides]
        if (captions := self.model.catalogue["caption"]).ne("").any():
            self._columns["caption"] = np.where(captions == "", np.array(None), captions)
        return bool(self._columns)

    def annotate(self, candidates: Candidates) -> None:
        for name, column in self._columns.items():
            candidates.picks[name] = column.take(candidates.picks["photo"])
