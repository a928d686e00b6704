"""Draws admissible negatives from the paper's two pools, in bounded time."""

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.data.split import Train
from puelvis.sampling.base import Sampler, as_verdicts, is_weighting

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

    def judge(self, users: IntArray, photos: IntArray) -> BoolArray:
        """Return the sampler's `admits_grid`, checked."""
        verdicts = self.sampler.admits_grid(users, photos)
        return as_verdicts(self.sampler, verdicts, (*users.shape, photos.shape[1]))

    def weigh(self, positives: IntArray, negatives: IntArray) -> FloatArray:
        """Return the weight of each of (positives, slots) negatives; 0 in a masked slot."""
        weights, kind = (negatives >= 0).astype(np.float32), type(self.sampler)
        if is_weighting(kind) and weights.any():
            rows, slots = np.nonzero(weights)
            users, photos = self.train.user[positives[rows]], negatives[rows, slots]
            # Through the class, since `fit` may keep an array of its own under that name.
            found = np.asarray(kind.weights(self.sampler, users, photos))
            if found.shape != users.shape or not ((found >= 0) & (found <= 1)).all():
                raise InputError(
                    f"{kind.__name__}.weights must give each pair a number from 0 to 1."
                )
            weights[rows, slots] = found
        return weights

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
            admitted[span] = self.judge(users[span], photos[span])[:, 0]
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
            allowed = self.judge(users[None], pool[None])[0]
            columns = choose_true(allowed & (self.train.user[pool] != users[:, None]), count, rng)
            found[span] = np.where(columns >= 0, pool[columns], -1)
        return found
