"""The filters, which decide which candidates a list may hold."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans
from puelvis.core.settings import Config
from puelvis.encoders.names import SIGLIP2, STAGES
from puelvis.geometry.projection import BLOCK, NEIGHBOUR, beyond_chance, similarity
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import AS_IDS, Candidates
from puelvis.site.picks.stage import ChangedItems, Filter


class Hidden(Filter):
    """Drops hidden photos. Its column `votes` keeps them out of what later stages precompute."""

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
            [], description="Photos not to return, nor their near-duplicates."
        )
        among: Annotated[list[str] | None, AS_IDS] = Field(
            None, description="The only photos to return."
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
"""A photo's near-duplicates lie within this share of the gap to its fifth nearest by others."""
_MAX_REACH = 2.0
"""The limit of that radius, as a multiple of the gap within which any two photos are duplicates."""
_HASHED_REACH = 0.8
"""The largest gap at which a close perceptual hash makes two photos near-duplicates."""
_DETAIL_FACTORS = {SIGLIP2: 0.43}
"""Scales `detail_reach` for an encoder whose early stages change less from photo to photo."""
SAME_BITS, SAME_TURNED_BITS = 8, 4
_BUCKET_SIZE, _BUCKETS_PER_PHOTO = 256, 4
_LINKS_PER_PHOTO = 4


class NearDuplicates(Filter):
    """Groups an item's near-duplicates, and drops the groups that hold the user's own photos."""

    name = "near_duplicates"
    detail_reach: float = 0.7
    """How far the early stages of two near-duplicates may differ, as a share of `1 - same_shot`.

    Two photos of one breed of dog may share their content, but seldom their light and texture.
    """

    def precompute(self, items: ChangedItems) -> None:
        duplicates, projection = items.writable("duplicates", np.int32(0)), self.model.projection
        early = slice(projection.content_width, None if self.model.encoder in STAGES else 0)
        reach = self.detail_reach * _DETAIL_FACTORS.get(self.model.encoder or "", 1)
        for item in items:
            embeddings = item.embeddings
            detail = embeddings[:, early] / reach**0.5
            photos = Photos(embeddings, detail, item["author"], item["pixels"], item["turned"])
            duplicates[item.photos] = groups(photos, projection.same_shot)

    def filter(self, candidates: Candidates) -> None:
        is_own = candidates.is_real ^ candidates.is_by_others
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
    for bucket in _buckets(photos.embeddings):
        is_same = _duplicate_pairs(Photos._make(column[bucket] for column in photos), 1 - same_shot)
        if np.count_nonzero(is_same) > len(bucket):
            # A few links suffice to join a group, and a flood of copies would have millions.
            is_same &= is_same.cumsum(1, dtype=np.int16) <= _LINKS_PER_PHOTO
            links.append(bucket[np.argwhere(is_same)])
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


def _duplicate_pairs(photos: Photos, radius: float) -> BoolArray:
    """Compare all pairs. The gap between two photos is 1 minus their similarity.

    A crop may lie further from its original than two red apples do from each other, so the radius
    around a photo is larger where it has no near neighbours.
    """
    gaps = 1 - similarity(photos.embeddings, photos.embeddings)
    is_same = gaps < radius
    if np.count_nonzero(gaps < _MAX_REACH * radius) > len(gaps) > NEIGHBOUR:
        others = np.where(photos.author[:, None] != photos.author, gaps, np.inf)
        others.partition(NEIGHBOUR - 1, axis=1)
        width = photos.embeddings.shape[1]
        reach = beyond_chance(_NEIGHBOUR_SHARE, width) * others[:, NEIGHBOUR - 1]
        root = np.sqrt(np.where(reach < np.inf, reach.clip(radius, _MAX_REACH * radius), radius))
        is_same = gaps < root[:, None] * root
    if np.count_nonzero(is_same) > len(gaps):
        is_same &= 1 - similarity(photos.detail, photos.detail) < radius
    if photos.pixels.any():
        # Plain pictures share their hashes by chance, so the embeddings must not be far apart.
        is_same |= _are_close(photos.pixels, SAME_BITS) & (gaps < _HASHED_REACH)
    if photos.turned.any():
        is_same |= _are_close(photos.turned, SAME_TURNED_BITS)
    return is_same


def _buckets(embeddings: FloatArray) -> Iterator[IntArray]:
    """Yield overlapping sets of photos, such that two near ones nearly always share one."""
    if len(embeddings) <= BLOCK:
        yield np.arange(len(embeddings))
        return
    centres = embeddings[: _BUCKETS_PER_PHOTO * len(embeddings) // _BUCKET_SIZE][:BLOCK]
    dots = (embeddings[span] @ centres.T for span in spans(len(embeddings), BLOCK))
    orders = (np.argpartition(block, -_BUCKETS_PER_PHOTO) for block in dots)
    bucket = np.concatenate([order[:, -_BUCKETS_PER_PHOTO:].flatten() for order in orders])
    members = np.argsort(bucket, kind="stable") // _BUCKETS_PER_PHOTO
    for photos in np.split(members, np.cumsum(np.bincount(bucket))[:-1]):
        # The parts of a crowded bucket share one photo, through which a flood of copies is joined.
        yield from (np.append(photos[0], photos[1:][s]) for s in spans(len(photos) - 1, BLOCK))


_CELLS_AT_ONCE = 2**21
_PADDING = np.uint64(0x9E3779B97F4A7C15)


class Copies(Filter):
    """Drops copies of the user's own photos, under whichever item they uploaded those.

    Copies are rare, so only the picks are checked, and all candidates once one turns up.
    """

    name = "copies"
    reads_all_photos: bool = True
    """Whether the user's test photos count as their own, beside those in their history."""

    def load(self, index: Index) -> bool:
        self._same_shot, turned = self.model.projection.same_shot, index.column("turned")
        # An unknown hash is replaced by one that nothing is near. The last stands for padding.
        hashes = np.append(np.where(turned == 0, index.column("key"), turned), _PADDING)
        self._own = index.by_author if self.reads_all_photos else index.history
        self._turned = hashes if turned.any() else None
        return True

    def filter(self, candidates: Candidates) -> None:
        candidates.own = OwnPhotos.of(candidates, self._own)
        if "explore" in candidates.request.names:  # Picking again would falsify the propensity.
            self._drop_all(candidates, candidates.own)

    def rejects_picks(self, candidates: Candidates) -> bool:
        own, photos = candidates.own, candidates.picks["photo"]
        candidates.nearest_own = own.nearest(candidates.index.embeddings(photos))
        is_copy = self._copies(photos, candidates.nearest_own[1], own)
        if not np.count_nonzero(is_copy):
            return False
        is_copy &= candidates.is_allowed.take(candidates.cells) & candidates.is_pick
        if not is_copy.any():
            return False
        self._drop_all(candidates, own)
        candidates.is_allowed.put(candidates.cells[is_copy], False)  # Even if rounding spared it.
        return True

    def _drop_all(self, candidates: Candidates, own: "OwnPhotos") -> None:
        near = own.nearest(candidates.index.embeddings(candidates.photos))[1]
        candidates.is_allowed = candidates.is_allowed & ~self._copies(candidates.photos, near, own)

    def _copies(self, photos: IntArray, near: FloatArray, own: "OwnPhotos") -> BoolArray:
        is_copy = near > self._same_shot
        if self._turned is not None and own.photos.size:
            mine = own.photos if own.is_real is None else np.where(own.is_real, own.photos, -1)
            theirs = self._turned.take(np.maximum(mine, -1))[:, None]
            hashes = self._turned.take(photos)[:, :, None]
            for span in spans(theirs.shape[2], _CELLS_AT_ONCE // photos.size):
                bits = np.minimum.reduce(np.bitwise_count(hashes ^ theirs[..., span]), 2)
                is_copy |= bits <= SAME_TURNED_BITS
        return is_copy


class OwnPhotos(NamedTuple):
    """The photos of each list's user: shape (lists, photos), or (1, photos) for a single user."""

    photos: IntArray
    """The n-th photo that came with the request is -2 - n."""
    embeddings: FloatArray
    is_real: BoolArray | None = None
    """False for padding, if there is any."""

    @classmethod
    def of(cls, candidates: Candidates, own: Groups) -> Self:
        index, users, given = candidates.index, candidates.pairs.users, candidates.request.given
        user, *others = set(users.tolist())
        is_real = None
        if others:
            photos, is_real = own.padded(users)
        else:
            photos = (own[user] if user >= 0 else own.values[:0])[None]
        if not given:
            return cls(photos, index.embeddings(photos), is_real)
        embeddings = np.broadcast_to(given.embeddings, (len(photos), *given.embeddings.shape))
        numbers = np.broadcast_to(-2 - np.arange(embeddings.shape[1]), embeddings.shape[:2])
        return cls(
            np.hstack([photos, numbers]),
            np.hstack([index.embeddings(photos), embeddings]),
            None if is_real is None else np.hstack([is_real, numbers < 0]),
        )

    def only(self, kept: BoolArray) -> Self:
        return self._replace(is_real=kept if self.is_real is None else kept & self.is_real)

    def nearest(self, embeddings: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the nearest to each of (lists, n, width), and its similarity; or -1 and -inf."""
        (lists, count, _), depth = embeddings.shape, self.photos.shape[1]
        if not depth:
            return np.full((lists, count), -1), np.full((lists, count), -np.inf)
        if count > 1 and lists * count * depth > _CELLS_AT_ONCE:
            halves = map(self.nearest, np.array_split(embeddings, 2, axis=1))
            nearest, near = zip(*halves, strict=True)
            return np.hstack(nearest), np.hstack(near)
        dots = similarity(embeddings, self.embeddings)
        if self.is_real is None:
            return self.photos.take(dots.argmax(2)), np.maximum.reduce(dots, axis=2)
        dots = np.where(self.is_real[:, None], dots, -np.inf)
        photos = np.where(self.is_real, self.photos, -1)
        return np.take_along_axis(photos, dots.argmax(2), axis=1), dots.max(2)
