"""Draws negatives, and cuts an epoch into batches, in two ways. Both follow from (seed, epoch)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.sampling.base import DrawingSampler, Sampler, as_verdicts, is_weighting

_RETRIES = 5
_SCANNED_ELSEWHERE = 1024
_PAIRS_AT_ONCE = 2048
_TILE = 64
"""Blocked batching asks the sampler about photos in tiles of about this many."""


@dataclass(frozen=True)
class Draw:
    """One batch's training photos."""

    positives: IntArray
    negatives: IntArray
    """Shape (positives, slots); -1 in a masked slot."""

    def compact(self) -> tuple[IntArray, IntArray, BoolArray]:
        """Return the distinct photos, and the candidates' indices into them, with a mask.

        The last two have shape (positives, 1 + slots), with the positive in column 0.
        """
        candidates = np.column_stack([self.positives, self.negatives])
        mask = candidates >= 0
        filled = np.where(mask, candidates, candidates[:, :1])
        index, photos = pd.factorize(filled.ravel(), sort=True)
        return photos, index.reshape(mask.shape), mask


class Batcher(ABC):
    """Yields every training photo as a positive exactly once an epoch.

    With `listwise`, a positive gets distinct photos of its own item and no others, like a case.
    Among `world_size` processes, each takes every n-th batch, and all take equally many.
    """

    def __init__(
        self,
        train: Train,
        sampler: Sampler,
        settings: Settings,
        *,
        listwise: bool = False,
        world_size: int = 1,
    ) -> None:
        self.train, self.settings = train, settings
        self.listwise, self.world_size = listwise, world_size
        self.per_pool = settings.negatives // 2
        self.pools = Pools(train, sampler)
        self.units = self._units()
        self.steps = max(min(-(-len(train) // settings.batch_size), self.units // world_size), 1)

    def epoch(self, epoch: int, rank: int = 0) -> Iterator[Draw]:
        rng = self._rng(epoch)
        units = self._shuffle(epoch, rng)
        batches = np.array_split(rng.permutation(len(units)), self.steps * self.world_size)
        for number in range(rank, len(batches), self.world_size):
            yield self._draw(units[batches[number]], self._rng(epoch, number + 1))

    def _rng(self, epoch: int, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, epoch, stream])

    @abstractmethod
    def _units(self) -> int:
        """How many things an epoch's batches are filled with."""

    @abstractmethod
    def _shuffle(self, epoch: int, rng: np.random.Generator) -> IntArray:
        """Return those things for one epoch, one a row."""

    @abstractmethod
    def _draw(self, units: IntArray, rng: np.random.Generator) -> Draw: ...


class PaperBatcher(Batcher):
    """Each positive has as many negatives of its item as of other items, drawn once."""

    _negatives: IntArray | None = None

    def negatives(self, epoch: int = 0) -> IntArray:
        """Return every positive's negatives, shape (photos, slots)."""
        if self._negatives is None or self.settings.redraw:
            rng = np.random.default_rng([self.settings.seed, epoch * self.settings.redraw, 0, 1])
            drawn = self._draw_all(rng)
            if self.listwise:
                drawn[self.train.item[drawn] != self.train.item[:, None]] = -1
                drawn.sort(axis=1)
                drawn[:, 1:][np.diff(drawn) == 0] = -1
            self._negatives = drawn.astype(np.int32)
        return self._negatives

    def _draw_all(self, rng: np.random.Generator) -> IntArray:
        if isinstance(self.pools.sampler, DrawingSampler):
            return self.pools.sampler.draw(rng)
        pools = (True,) if self.listwise else (True, False)
        drawn = [self.pools.draw(self.train.photos, same, self.per_pool, rng) for same in pools]
        return np.hstack(drawn)

    def _units(self) -> int:
        return len(self.train)

    def _shuffle(self, epoch: int, rng: np.random.Generator) -> IntArray:
        return np.column_stack([self.train.photos.astype(np.int32), self.negatives(epoch)])

    def _draw(self, units: IntArray, rng: np.random.Generator) -> Draw:
        return Draw(units[:, 0], units[:, 1:])


class BlockedBatcher(Batcher):
    """A batch is made of small blocks of one item's photos, which serve as each other's negatives.

    So a photo is projected once an epoch, and not once for every positive that drew it.
    """

    def _block_counts(self) -> IntArray:
        return -(-self.train.by_item.sizes // self.settings.block_size)

    def _units(self) -> int:
        return int(self._block_counts().sum())

    def _shuffle(self, epoch: int, rng: np.random.Generator) -> IntArray:
        """Deal each item's photos into blocks of near-equal size, padded with -1."""
        dealt, counts = self.train.by_item.shuffled(rng), self._block_counts()
        seat, block = np.divmod(dealt.positions, counts[dealt.owners])
        blocks = np.full((counts.sum(), self.settings.block_size), -1)
        blocks[(np.cumsum(counts) - counts)[dealt.owners] + block, seat] = dealt.values
        return blocks

    def _draw(self, units: IntArray, rng: np.random.Generator) -> Draw:
        size = self.settings.block_size
        per_tile = 1 if self.listwise else min(max(_TILE // size, 2), len(units))
        # The last tile is filled up with the first blocks again, which serve only as negatives.
        tiles = np.resize(units, (-(-len(units) // per_tile), per_tile * size))
        places = np.flatnonzero(units >= 0)
        positives, (tile, seat) = units.ravel()[places], np.divmod(places, tiles.shape[1])

        filled = tiles.clip(0)
        users, items = self.train.user[filled], self.train.item[filled]
        # A few tiles at a time, whose vectors then stay in the processor's cache.
        parts = spans(len(tiles), 2 * _TILE // tiles.shape[1])
        verdicts = [self.pools.judge(users[part], filled[part]) for part in parts]
        allowed = np.concatenate(verdicts)[tile, seat]
        allowed &= (tiles >= 0)[tile] & (users[tile] != users[tile, seat][:, None])

        block = units[places // size]
        in_block = allowed.reshape(len(places), -1, size)[np.arange(len(places)), seat // size]
        if self.listwise:
            own = np.where(in_block, block, -1)
            own[:, :1] = self._fill_stranded(positives, own[:, :1], ~in_block.any(1), True, rng)
            return Draw(positives, own)
        elsewhere = allowed & (items[tile] != items[tile, seat][:, None])
        negatives = []
        for photos, may, same_item in (block, in_block, True), (tiles[tile], elsewhere, False):
            drawn = self._choose(photos, may, rng)
            negatives.append(self._fill_stranded(positives, drawn, ~may.any(1), same_item, rng))
        return Draw(positives, np.hstack(negatives))

    def _fill_stranded(
        self,
        positives: IntArray,
        negatives: IntArray,
        stranded: BoolArray,
        same_item: bool,
        rng: np.random.Generator,
    ) -> IntArray:
        """Give a positive that found nothing nearby one negative from its whole pool."""
        if stranded.any():
            negatives[stranded] = self.pools.draw(positives[stranded], same_item, 1, rng)
        return negatives

    def _choose(self, photos: IntArray, allowed: BoolArray, rng: np.random.Generator) -> IntArray:
        columns = choose_true(allowed, self.per_pool, rng)
        return np.where(columns >= 0, np.take_along_axis(photos, columns, axis=1), -1)


BATCHERS: dict[str, type[Batcher]] = {"paper": PaperBatcher, "blocked": BlockedBatcher}


class Pools:
    """Draws admissible negatives of a positive's item, or of other items, in bounded time."""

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
                raise InputError(f"{kind.__name__}.weights must give a number from 0 to 1 a pair.")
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


def choose_true(allowed: BoolArray, count: int, rng: np.random.Generator) -> IntArray:
    """Draw `count` true columns of each row, with replacement; -1 in a row that has none."""
    columns = Groups.of_sizes(np.flatnonzero(allowed) % max(allowed.shape[1], 1), allowed.sum(1))
    return columns.choose(np.arange(len(allowed)), count, rng)
