"""Draws admissible negatives from the paper's two pools, in bounded time."""

import numpy as np

from puelvis.core.arrays import BoolArray, Groups, IntArray, spans
from puelvis.data.train import Train
from puelvis.sampling.base import Sampler

PER_POOL = 10
"""Negatives of the positive's own item, and as many of other items."""
_RETRIES = 5
_SCANNED_ELSEWHERE = 1024
_PAIRS_AT_ONCE = 2048


def choose_true(allowed: BoolArray, count: int, rng: np.random.Generator) -> IntArray:
    """Draw `count` true columns of each row, with replacement; -1 in a row that has none."""
    columns = Groups.of_sizes(np.flatnonzero(allowed) % max(allowed.shape[1], 1), allowed.sum(1))
    return columns.choose(np.arange(len(allowed)), count, rng)


class Pools:
    def __init__(self, train: Train, sampler: Sampler) -> None:
        self.train, self.sampler = train, sampler
        alone = np.bincount(train.review)[train.review] == train.by_item.sizes[train.item]
        self._has_pool = {True: ~alone, False: np.full(len(train), len(train.by_item) > 1)}

    def draw(
        self, positives: IntArray, same_item: bool, count: int, rng: np.random.Generator
    ) -> IntArray:
        """Return (positives, count) photos, uniform over the admissible; -1 where none is."""
        drawn = np.full((len(positives), count), -1)
        live = np.flatnonzero(self._has_pool[same_item][positives])
        drawn[live] = self._try(positives[live], same_item, count, rng)
        for _ in range(_RETRIES):
            rows, slots = np.nonzero(drawn[live] < 0)
            if not len(rows):
                return drawn
            drawn[live[rows], slots] = self._try(positives[live[rows]], same_item, 1, rng)[:, 0]
        # Admissible photos are rare for these, or absent. Looking through the pool settles which.
        stuck = live[(drawn[live] < 0).any(1)]
        items = self.train.item[positives[stuck]]
        for item in np.unique(items):
            rows = stuck[items == item]
            found = self._scan(positives[rows], self._pool(item, same_item, rng), count, rng)
            drawn[rows] = np.where(drawn[rows] < 0, found, drawn[rows])
        return drawn

    def propose(
        self, positives: IntArray, same_item: bool, count: int, rng: np.random.Generator
    ) -> tuple[IntArray, BoolArray, BoolArray]:
        """Return uniform proposals, which of them are by others, and which the sampler admits."""
        by_item, items = self.train.by_item, self.train.item[positives]
        if same_item:
            photos = by_item.choose(items, count, rng)
        else:
            start, size = by_item.offsets[items][:, None], by_item.sizes[items][:, None]
            places = (rng.random((len(items), count)) * (len(self.train) - size)).astype(int)
            photos = by_item.values.take(places + size * (places >= start), mode="clip")
        users = self.train.user[positives][:, None]
        admitted = np.empty(photos.shape, dtype=bool)
        for span in spans(len(photos), _PAIRS_AT_ONCE // count):
            admitted[span] = self.sampler.admits_grid(users[span], photos[span])[:, 0]
        in_pool = self._has_pool[same_item][positives][:, None]
        return photos, in_pool & (self.train.user[photos] != users), admitted

    def _try(
        self, positives: IntArray, same_item: bool, count: int, rng: np.random.Generator
    ) -> IntArray:
        photos, by_others, admitted = self.propose(positives, same_item, count, rng)
        return np.where(by_others & admitted, photos, -1)

    def _pool(self, item: int, same_item: bool, rng: np.random.Generator) -> IntArray:
        """Return an item's photos, or a bounded sample of all the others."""
        by_item = self.train.by_item
        if same_item:
            return by_item[item]
        size = by_item.sizes[item]
        others = len(self.train) - size
        places = rng.choice(others, min(others, _SCANNED_ELSEWHERE), replace=False)
        return by_item.values[places + size * (places >= by_item.offsets[item])]

    def _scan(
        self, positives: IntArray, pool: IntArray, count: int, rng: np.random.Generator
    ) -> IntArray:
        found = np.empty((len(positives), count), dtype=int)
        for span in spans(len(positives), _PAIRS_AT_ONCE // 8):
            users = self.train.user[positives[span]]
            allowed = self.sampler.admits_grid(users[None], pool[None])[0]
            columns = choose_true(allowed & (self.train.user[pool] != users[:, None]), count, rng)
            found[span] = np.where(columns >= 0, pool[columns], -1)
        return found
