"""Array types, the little that differs between NumPy and torch, and a ragged array."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.integer[Any]]
FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]
Array = Any
"""A NumPy array or a torch tensor, in code that serves both without importing torch."""


def namespace(array: Array) -> Any:
    """Return the library of an array, for the functions that both spell alike."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def as_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def array_like(values: np.ndarray, like: Array) -> Array:
    """Give `values` the library and the device of `like`."""
    return namespace(like).asarray(values, device=like.device)


def take_rows(table: Array, rows: Array) -> Array:
    """Return table[rows] in float32, by each library's fastest way."""
    if isinstance(table, np.ndarray):
        return table.take(rows, axis=0).astype(np.float32, copy=False)
    return namespace(table).nn.functional.embedding(rows, table).float()


def length(vectors: Array) -> Array:
    """Return the Euclidean norm along the last axis."""
    if isinstance(vectors, np.ndarray):
        return np.sqrt(np.vecdot(vectors, vectors))
    return vectors.norm(dim=-1)


def unit(vectors: Array) -> Array:
    return vectors / length(vectors).clip(1e-12)[..., None]


def logistic(values: FloatArray) -> FloatArray:
    return (1 + np.tanh(values / 2)) / 2


def spans(total: int, size: int) -> list[slice]:
    """Cut range(total) into consecutive slices of at most `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def hash_order(ids: np.ndarray) -> IntArray:
    """Shuffle by a hash of the ids, so that one id more or less leaves the others in order."""
    import pandas as pd  # The command line's help must not wait for it.

    return np.argsort(pd.util.hash_array(ids))


@dataclass(frozen=True)
class Groups:
    """Lists of unequal length, back to back: list g is values[offsets[g]:offsets[g + 1]]."""

    values: IntArray
    offsets: IntArray

    @classmethod
    def by(cls, keys: IntArray, values: IntArray, count: int) -> Self:
        """Group values by their keys, which lie in range(count). Each list keeps their order."""
        return cls.of_sizes(
            values[np.argsort(keys, kind="stable")], np.bincount(keys, minlength=count)
        )

    @classmethod
    def of_sizes(cls, values: IntArray, sizes: IntArray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, group: int) -> IntArray:
        return self.values[self.offsets[group] : self.offsets[group + 1]]

    @cached_property
    def sizes(self) -> IntArray:
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> IntArray:
        """The list that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def positions(self) -> IntArray:
        """Each value's place in its list."""
        return np.arange(len(self.values)) - self.offsets[self.owners]

    def padded(self, groups: IntArray, width: int | None = None) -> tuple[IntArray, BoolArray]:
        """Return the chosen lists as rows, cut or padded to `width`, and which cells are real.

        List -1 is empty.
        """
        sizes = np.where(groups >= 0, self.sizes[groups], 0)
        columns = np.arange(sizes.max(initial=0) if width is None else width)
        real = columns < sizes[:, None]
        if not len(self.values):
            return np.zeros(real.shape, dtype=np.int64), real
        return self.values[np.where(real, self.offsets[groups][:, None] + columns, 0)], real

    def choose(self, groups: IntArray, count: int, rng: np.random.Generator) -> IntArray:
        """Draw `count` values with replacement from each chosen list; -1 where it is empty."""
        sizes = self.sizes[groups][:, None]
        if not len(self.values):
            return np.full((len(groups), count), -1)
        positions = (rng.random((len(groups), count)) * sizes).astype(int)
        places = self.offsets[groups][:, None] + positions
        return np.where(sizes > 0, self.values.take(places, mode="clip"), -1)

    def shuffled(self, rng: np.random.Generator) -> "Groups":
        order = np.argsort(self.owners + rng.random(len(self.values)), kind="stable")
        return Groups(self.values[order], self.offsets)

    def percentile(self, measures: FloatArray, percent: float) -> FloatArray:
        """Return each list's percentile of `measures` (one per value), linearly interpolated.

        An empty list gives NaN.
        """
        ordered = np.append(measures[np.lexsort((measures, self.owners))], np.nan)
        place = (self.sizes - 1).clip(0) * percent / 100
        low = ordered[self.offsets[:-1] + np.floor(place).astype(int)]
        high = ordered[self.offsets[:-1] + np.ceil(place).astype(int)]
        return np.where(self.sizes > 0, low + (high - low) * (place % 1), np.nan)
