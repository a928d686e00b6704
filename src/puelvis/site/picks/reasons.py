"""What a pick says about itself: why it was chosen, and what its card needs to know of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.filters import OwnPhotos
from puelvis.site.picks.stage import Annotator, Reason, Signal

if TYPE_CHECKING:
    from puelvis.core.arrays import BoolArray, FloatArray, IntArray
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

CODES = ("pinned", "query", "history", "taste", "feedback", "signal", "known_for", "appeal")
"""The codes of reasons, the strongest first."""
_CACHED_PHOTOS = 2**16
_LIKE_A_PHOTO = 4.0
"""The likeness from which a pick is said to be like one of the user's photos."""


class Reasons:
    """Gathers each pick's reasons: those of its photo, whoever asks, and those of the request."""

    def __init__(self, stands_out: Mapping[Signal, BoolArray]) -> None:
        self._of_photo = lru_cache(_CACHED_PHOTOS)(partial(_photo_reasons, stands_out))

    def of(self, candidates: Candidates) -> np.ndarray:
        """Return a tuple of reasons for each pick, in the shape (lists, k)."""
        photos, added = candidates.picks["photo"], candidates.reasons
        found = list(map(self._of_photo, photos.ravel().tolist()))
        for reason, is_true in candidates.claims:
            picks = np.flatnonzero(is_true.take(candidates.cells))
            added += [(pick, reason) for pick in picks.tolist()]
        for pick, reason in added:
            found[pick] = _in_order([reason, *found[pick]])
        return np.fromiter(found, object, len(found)).reshape(photos.shape)


def _photo_reasons(stands_out: Mapping[Signal, BoolArray], photo: int) -> tuple[Reason, ...]:
    return _in_order([signal.reason(photo) for signal, mask in stands_out.items() if mask[photo]])


def _in_order(reasons: list[Reason]) -> tuple[Reason, ...]:
    """Put the strongest first, without repeats. A pin is the whole reason for its pick."""
    reasons.sort(key=lambda reason: CODES.index(reason.data["code"]))
    if reasons and reasons[0].data["code"] == "pinned":
        return (reasons[0],)
    return tuple([r for n, r in enumerate(reasons) if not n or r.data != reasons[n - 1].data])


def sentence(reasons: Sequence[Reason]) -> str:
    """Put reasons into words for a visitor. Appeal is mentioned only where nothing else is."""
    if not reasons:
        return ""
    if len(reasons) > 1 and reasons[-1].data["code"] == "appeal":
        reasons = reasons[:-1]
    text = "; ".join([reason.words for reason in reasons])
    return f"{text[:1].upper()}{text[1:]}."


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
        nearest, is_liked = _nearest_photos(candidates)
        is_asked &= nearest != -1
        likeness = index.likeness
        ours, theirs = likeness.of(
            np.array([index.embeddings(photos), _embeddings_of(candidates, nearest)])
        )
        is_alike = is_asked & (likeness.deviations(np.vecdot(ours, theirs)) > _LIKE_A_PHOTO)
        candidates.picks["reason"] = np.where(
            is_alike if self.only_if_alike else is_asked, nearest, -1
        )
        for pick in np.flatnonzero(is_alike).tolist():
            photo = int(nearest.flat[pick])
            if photo == photos.flat[pick]:
                words = "you liked this photo"
            else:
                words = f"like a photo that you {'liked' if is_liked.flat[pick] else 'took'}"
            data = {"code": "taste", "photo": index.photo_id(photo)}
            candidates.reasons.append((pick, Reason(words, data)))


def _nearest_photos(candidates: Candidates) -> tuple[IntArray, BoolArray]:
    """Return the own or liked photo that is nearest to each pick, and whether it is a liked one."""
    index, own, photos = candidates.index, candidates.own, candidates.picks["photo"]
    assert own
    nearest, near = candidates.nearest_own
    # It is shown beside the pick, so a photo that the site hides will not do.
    is_shown = index.is_shown
    if is_shown is not None and not is_shown.take(nearest, mode="clip").all():
        shown = own.only(is_shown.take(own.photos, mode="clip") | (own.photos < 0))
        nearest, near = shown.nearest(index.embeddings(photos))
    if not len(liked := candidates.request.liked):
        return nearest, np.zeros(nearest.shape, bool)
    nearest_liked, near_liked = OwnPhotos(liked[None], index.embeddings(liked[None])).nearest(
        index.embeddings(photos)
    )
    return np.where(near_liked > near, nearest_liked, nearest), near_liked > near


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
