"""The work on one item that no user changes: how typical each photo is, its view, and its shot.

Time and memory grow with the number of photos, and not with its square.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.data.quality import SAME_SHOT
from puelvis.ranking.looks import likeness

BACKGROUND = 512
"""Photos of the whole catalogue that stand for what any item's photos may show."""
_AGREEING_AUTHORS = 5
_NEAREST_ELSEWHERE = 10
_ELSEWHERE_WEIGHT = 0.75
_VOTERS = 1024
_VIEWS = 10
_BLOCK = 2048
_CELL, _CELLS_EACH = 256, 4
_LINKS_EACH = 4


class Photos(NamedTuple):
    """One item's photos, in an order that is random but that a few more photos do not upset."""

    looks: FloatArray
    author: IntArray
    is_sound: BoolArray
    """False for a photo with a flaw."""
    pixel_hash: IntArray
    """A perceptual hash of 64 bits, or 0 where unknown."""


def agreement(photos: Photos, elsewhere: FloatArray, same_shot: float) -> FloatArray:
    """Return how well other authors' photos agree with each, standardised within the item.

    That is the mean likeness to the nearest photo of each of the most agreeing other authors. What
    resembles the looks from `elsewhere` as well, as people do, says nothing about this item.
    """
    voters = np.flatnonzero(photos.is_sound)[:_VOTERS]
    voters = voters[np.argsort(photos.author[voters], kind="stable")]
    authors, firsts = np.unique(photos.author[voters], return_index=True)
    votes, found = photos.looks[voters], np.zeros(len(photos.looks))
    for span in spans(len(found), _BLOCK):
        looks = photos.looks[span]
        if len(authors):
            near = likeness(looks, votes)
            near[near > same_shot] = 0  # A re-upload is no second opinion.
            nearest = np.maximum.reduceat(near, firsts, axis=1)
            if len(authors) > 1:  # A lone author's photos can only agree with each other.
                nearest[photos.author[span, None] == authors] = -1
            found[span] = _mean_of_top(nearest, max(min(_AGREEING_AUTHORS, len(authors) - 1), 1))
        if len(elsewhere):
            common = _mean_of_top(
                likeness(looks, elsewhere), min(_NEAREST_ELSEWHERE, len(elsewhere))
            )
            found[span] -= _ELSEWHERE_WEIGHT * common
    return (found - found.mean()) / (found.std() + 1e-6)


def _mean_of_top(values: FloatArray, count: int) -> FloatArray:
    values.partition(-count, axis=1)
    return values[:, -count:].sum(1) / count


def views(looks: FloatArray, first: int) -> IntArray:
    """Group the photos around a few that lie far apart, starting from the photo `first`."""
    dots = np.empty((min(_VIEWS, len(looks)), len(looks)), np.float32)
    nearest, centre = np.full(len(looks), -1, np.float32), first
    for row in dots:
        np.matmul(looks, looks[centre], out=row)
        centre = int(np.maximum(nearest, row, out=nearest).argmin())
    return dots.argmax(0)


def shots(photos: Photos, same_shot: float) -> IntArray:
    """Number the photos so that bursts, crops and re-uploads of one shot share a number."""
    shot, links = np.arange(len(photos.looks)), []
    for cell in _cells(photos.looks):
        looks, hashes = photos.looks[cell], photos.pixel_hash[cell]
        near = likeness(looks, looks)
        is_same = near > same_shot
        if hashes.any():
            # Plain pictures share their hashes by chance, so the looks must not be far apart.
            is_close = np.bitwise_count(hashes[:, None] ^ hashes) <= SAME_SHOT
            is_known = hashes != 0
            is_same |= is_close & is_known & is_known[:, None] & (near > same_shot / 3)
        if np.count_nonzero(is_same) > len(cell):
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


def _cells(looks: FloatArray) -> Iterator[IntArray]:
    """Yield overlapping sets of photos, such that two near ones nearly always share one."""
    if len(looks) <= _BLOCK:
        yield np.arange(len(looks))
        return
    centres = looks[: _CELLS_EACH * len(looks) // _CELL][:_BLOCK]
    nearest = [
        np.argpartition(looks[span] @ centres.T, -_CELLS_EACH)[:, -_CELLS_EACH:].copy()
        for span in spans(len(looks), _BLOCK)
    ]
    cell = np.concatenate(nearest).ravel()
    members = np.argsort(cell, kind="stable") // _CELLS_EACH
    for photos in np.split(members, np.cumsum(np.bincount(cell))[:-1]):
        # The parts of a crowded cell share one photo, through which a flood of copies is joined.
        yield from (np.append(photos[0], photos[1:][s]) for s in spans(len(photos) - 1, _BLOCK))
