"""Finds the photos of an item that are one shot: bursts, crops and re-uploads."""

from collections.abc import Iterator

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.data.quality import SAME_SHOT
from puelvis.geometry.projection import NEIGHBOUR, beyond_chance, similarity
from puelvis.picks.survey import BLOCK, Photos

_NEIGHBOUR_SHARE = 0.55
"""One shot reaches this share of the gap to a photo's own fifth nearest by others."""
_MAX_REACH = 2.0
"""As a multiple of the gap within which any two photos are one shot."""
_HASHED_REACH = 0.8
_CELL, _CELLS_EACH = 256, 4
_LINKS_EACH = 4


def shots(photos: Photos, same_shot: float) -> IntArray:
    """Number the photos so that those of one shot share a number, which is below their count."""
    shot, links = np.arange(len(photos.embeddings)), []
    for cell in _cells(photos.embeddings):
        is_same = _same(Photos._make(column[cell] for column in photos), 1 - same_shot)
        if np.count_nonzero(is_same) > len(cell):
            # A few links join a photo to its shot. A flood of copies would have millions.
            is_same &= is_same.cumsum(1, dtype=np.int16) <= _LINKS_EACH
            links.append(cell[np.argwhere(is_same)])
    if links:
        one, other = np.concatenate(links).T
        while (shot[one] != shot[other]).any():
            ends = shot[one], shot[other]
            np.minimum.at(shot, np.maximum(*ends), np.minimum(*ends))
            while (shot[shot] != shot).any():
                shot = shot[shot]
    return shot


def _same(photos: Photos, least: float) -> BoolArray:
    """A crop may lie further from its original than two red apples do from each other.

    What tells it is that nothing else lies near, so each photo's reach goes by its neighbours.
    """
    gaps = 1 - similarity(photos.embeddings, photos.embeddings)
    is_same = gaps < least
    if np.count_nonzero(gaps < _MAX_REACH * least) > len(gaps) > NEIGHBOUR:
        others = np.where(photos.author[:, None] != photos.author, gaps, np.inf)
        others.partition(NEIGHBOUR - 1, axis=1)
        reach = (
            beyond_chance(_NEIGHBOUR_SHARE, photos.embeddings.shape[1]) * others[:, NEIGHBOUR - 1]
        )
        root = np.sqrt(np.where(reach < np.inf, reach.clip(least, _MAX_REACH * least), least))
        is_same = gaps < root[:, None] * root
    if (is_hashed := photos.pixel_hash != 0).any():
        # Plain pictures share their hashes by chance, so the embeddings must not be far apart.
        is_close = np.bitwise_count(photos.pixel_hash[:, None] ^ photos.pixel_hash) <= SAME_SHOT
        is_same |= is_close & is_hashed & is_hashed[:, None] & (gaps < _HASHED_REACH)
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
