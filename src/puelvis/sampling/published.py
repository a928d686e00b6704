"""The "non-PU" negatives that the paper's authors really trained on."""

import numpy as np

from puelvis.core.arrays import IntArray
from puelvis.data.split import Train
from puelvis.sampling.base import DrawingSampler


class Published(DrawingSampler):
    """A published city's own negatives; elsewhere, draws like those of the authors' generator.

    Its filter on the user misses, so their own photos, even the positive, may be negatives. It
    draws without replacement, so a small item leaves slots empty.
    """

    def fit(self, train: Train) -> None:
        self._train = train

    def draw(self, rng: np.random.Generator) -> IntArray:
        train, count = self._train, self.settings.negatives // 2
        if (listed := train.listed_negatives()) is not None:
            return listed
        by_item = train.by_item
        start, size = by_item.offsets[train.item, None], by_item.sizes[train.item, None]
        inside = _distinct(size[:, 0], count, rng)
        outside = _distinct(len(train) - size[:, 0], count, rng)
        places = np.hstack([start + inside, outside + size * (outside >= start)])
        return np.where(np.hstack([inside, outside]) >= 0, by_item.values[places], -1)


def _distinct(sizes: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    """Draw `count` distinct numbers below each size, by Floyd's method; -1 where they run out."""
    drawn = np.full((len(sizes), count), -1)
    for slot in range(count):
        top = sizes - count + slot
        number = rng.integers(top.clip(0) + 1)
        is_taken = (drawn == number[:, None]).any(1)
        drawn[:, slot] = np.where(top < 0, -1, np.where(is_taken, top, number))
    return drawn
