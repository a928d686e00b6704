"""The filters, which decide which candidates a list may hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.core.config import Config
from puelvis.encoders.names import STAGES
from puelvis.geometry.projection import BLOCK, NEIGHBOUR, beyond_chance, similarity
from puelvis.site.picks.own_photos import OwnPhotos
from puelvis.site.picks.request import AS_IDS
from puelvis.site.picks.stage import Filter

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.precompute import ChangedItems


class Hidden(Filter):
    """Its column `votes` keeps hidden photos out of what later stages learn about an item."""

    name = "moderation"

    def precompute(self, items: ChangedItems) -> None:
        votes, is_shown = items.writable("votes", True), items["allowed"] & ~items["avoided"]
        for item in items:
            votes[item.photos] = is_shown[item.photos]

    def load(self, index: Index) -> bool:
        if index.is_shown is None:
            return False
        self._is_shown = index.is_shown
        return True

    def filter(self, candidates: Candidates) -> None:
        is_shown = candidates.is_real & self._is_shown.take(candidates.photos)
        candidates.is_shown = candidates.is_wanted = candidates.is_allowed = is_shown


class Exclude(Filter):
    name = "exclude"

    class Options(Config):
        exclude: Annotated[list[str], AS_IDS] = Field(
            [],
            description="Photos not to return, nor their near-duplicates.",
            json_schema_extra={"max_items": 10_000},
        )
        among: Annotated[list[str] | None, AS_IDS] = Field(
            None, description="The only photos to return.", json_schema_extra={"max_items": 10_000}
        )

    def filter(self, candidates: Candidates) -> None:
        request, is_wanted = candidates.request, candidates.is_wanted
        if "exclude" in request.names:
            is_out = np.isin(candidates.photos, request.photos("exclude")) & candidates.is_real
            is_wanted = is_wanted & ~with_duplicates(candidates, is_out)
        if "among" in request.names:
            is_wanted = is_wanted & np.isin(candidates.photos, request.photos("among"))
        candidates.is_wanted = candidates.is_allowed = is_wanted


_NEIGHBOUR_SHARE = 0.55
"""A group reaches this share of the gap to a photo's own fifth nearest by others."""
_MAX_REACH = 2.0
"""As a multiple of the gap within which any two photos are near-duplicates."""
_HASHED_REACH = 0.8
_SAME_BITS, SAME_TURNED_BITS = 8, 4
_CELL, _CELLS_EACH = 256, 4
_LINKS_EACH = 4


class NearDuplicates(Filter):
    name = "near_duplicates"
    detail_reach: float = 0.7
    """How far the early stages of two near-duplicates may differ, as a share of `1 - same_shot`.

    Two photos of one breed of dog may share their content, but seldom their light and texture.
    """

    def precompute(self, items: ChangedItems) -> None:
        duplicates, projection = items.writable("duplicates", np.int32(0)), self.model.projection
        for item in items:
            if projection is None:
                duplicates[item.photos] = np.arange(len(item.photos))
                continue
            embeddings = item.embeddings
            early = slice(projection.content_width, None if self.model.encoder in STAGES else 0)
            detail = embeddings[:, early] / self.detail_reach**0.5
            photos = Photos(embeddings, detail, item["author"], item["pixels"], item["turned"])
            duplicates[item.photos] = groups(photos, projection.same_shot)

    def filter(self, candidates: Candidates) -> None:
        is_own = candidates.is_real ^ candidates.is_others
        if np.count_nonzero(is_own):
            candidates.is_allowed = candidates.is_allowed & ~with_duplicates(candidates, is_own)


def with_duplicates(candidates: Candidates, chosen: BoolArray) -> BoolArray:
    """Widen a choice of candidates to their whole groups."""
    group = candidates.groups[2]
    lists, places = chosen.nonzero()
    is_chosen = np.zeros((len(group), group.max() + 1), bool)
    is_chosen[lists, group[lists, places]] = True
    return is_chosen[np.arange(len(group))[:, None], group]


class Photos(NamedTuple):
    embeddings: FloatArray
    detail: FloatArray
    """Their part that comes from the encoder's early stages, if it has any."""
    author: IntArray
    pixels: IntArray
    """A perceptual hash of 64 bits, or 0 where unknown."""
    turned: IntArray
    """Another, which a turn by 90 degrees does not change."""


def groups(photos: Photos, same_shot: float) -> IntArray:
    """Number the photos so that near-duplicates share a number, which is below their count."""
    group, links = np.arange(len(photos.author)), []
    for cell in _cells(photos.embeddings):
        is_same = _same(Photos._make(column[cell] for column in photos), 1 - same_shot)
        if np.count_nonzero(is_same) > len(cell):
            # A few links join a photo to its group. A flood of copies would have millions.
            is_same &= is_same.cumsum(1, dtype=np.int16) <= _LINKS_EACH
            links.append(cell[np.argwhere(is_same)])
    if links:
        one, other = np.concatenate(links).T
        while (group[one] != group[other]).any():
            ends = group[one], group[other]
            np.minimum.at(group, np.maximum(*ends), np.minimum(*ends))
            while (group[group] != group).any():
                group = group[group]
    return group


def _are_close(hashes: IntArray, bits: int) -> BoolArray:
    is_known = hashes != 0
    return (np.bitwise_count(hashes[:, None] ^ hashes) <= bits) & is_known & is_known[:, None]


def _same(photos: Photos, least: float) -> BoolArray:
    """A crop may lie further from its original than two red apples do from each other.

    What tells it is that nothing else lies near, so each photo's reach goes by its neighbours.
    """
    gaps = 1 - similarity(photos.embeddings, photos.embeddings)
    is_same = gaps < least
    if np.count_nonzero(gaps < _MAX_REACH * least) > len(gaps) > NEIGHBOUR:
        others = np.where(photos.author[:, None] != photos.author, gaps, np.inf)
        others.partition(NEIGHBOUR - 1, axis=1)
        width = photos.embeddings.shape[1]
        reach = beyond_chance(_NEIGHBOUR_SHARE, width) * others[:, NEIGHBOUR - 1]
        root = np.sqrt(np.where(reach < np.inf, reach.clip(least, _MAX_REACH * least), least))
        is_same = gaps < root[:, None] * root
    if np.count_nonzero(is_same) > len(gaps):
        is_same &= 1 - similarity(photos.detail, photos.detail) < least
    if photos.pixels.any():
        # Plain pictures share their hashes by chance, so the embeddings must not be far apart.
        is_same |= _are_close(photos.pixels, _SAME_BITS) & (gaps < _HASHED_REACH)
    if photos.turned.any():
        is_same |= _are_close(photos.turned, SAME_TURNED_BITS)
    return is_same


def _cells(embeddings: FloatArray) -> Iterator[IntArray]:
    """Yield overlapping sets of photos, such that two near ones nearly always share one."""
    if len(embeddings) <= BLOCK:
        yield np.arange(len(embeddings))
        return
    centres = embeddings[: _CELLS_EACH * len(embeddings) // _CELL][:BLOCK]
    nearest = [
        np.argpartition(embeddings[span] @ centres.T, -_CELLS_EACH)[:, -_CELLS_EACH:].copy()
        for span in spans(len(embeddings), BLOCK)
    ]
    cell = np.concatenate(nearest).ravel()
    members = np.argsort(cell, kind="stable") // _CELLS_EACH
    for photos in np.split(members, np.cumsum(np.bincount(cell))[:-1]):
        # The parts of a crowded cell share one photo, through which a flood of copies is joined.
        yield from (np.append(photos[0], photos[1:][s]) for s in spans(len(photos) - 1, BLOCK))


_CELLS_AT_ONCE = 2**20
_PADDING = np.uint64(0x9E3779B97F4A7C15)


class Copies(Filter):
    """Copies are rare, so only the picks are checked, and all candidates once one turns up."""

    name = "copies"

    def load(self, index: Index) -> bool:
        projection, turned = self.model.projection, index.column("turned")
        self._same_shot = projection.same_shot if projection else np.inf
        # An unknown hash is replaced by one that nothing is near. The last stands for padding.
        hashes = np.append(np.where(turned == 0, index.column("key"), turned), _PADDING)
        self._turned = hashes if turned.any() else None
        return True

    def filter(self, candidates: Candidates) -> None:
        candidates.own = OwnPhotos.of(candidates, self.model.projection is not None)
        if "explore" in candidates.request.names:  # A propensity must count on no second try.
            self._drop_all(candidates, candidates.own)

    def rejects_picks(self, candidates: Candidates) -> bool:
        own, photos = candidates.own, candidates.picks["photo"]
        assert own
        candidates.nearest_own = own.nearest(candidates.index.embeddings(photos))
        is_copy = self._copies(photos, candidates.nearest_own[1], own)
        if not np.count_nonzero(is_copy):
            return False
        is_copy &= candidates.is_allowed.take(candidates.cells) & candidates.is_pick
        if not is_copy.any():
            return False
        self._drop_all(candidates, own)
        candidates.is_allowed.put(candidates.cells[is_copy], False)  # Whatever rounding says.
        return True

    def _drop_all(self, candidates: Candidates, own: OwnPhotos) -> None:
        near = own.nearest(candidates.index.embeddings(candidates.photos))[1]
        candidates.is_allowed = candidates.is_allowed & ~self._copies(candidates.photos, near, own)

    def _copies(self, photos: IntArray, near: FloatArray, own: OwnPhotos) -> BoolArray:
        is_copy = near > self._same_shot
        if self._turned is not None and own.photos.size:
            mine = own.photos if own.is_real is None else np.where(own.is_real, own.photos, -1)
            theirs = self._turned.take(np.maximum(mine, -1))[:, None]
            hashes = self._turned.take(photos)[:, :, None]
            for span in spans(theirs.shape[2], _CELLS_AT_ONCE // photos.size):
                bits = np.minimum.reduce(np.bitwise_count(hashes ^ theirs[..., span]), 2)
                is_copy |= bits <= SAME_TURNED_BITS
        return is_copy
