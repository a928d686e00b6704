"""Formats 1 and 2 kept a takedown as a "mark": a hash that cannot be turned into today's key."""

from collections.abc import Iterable

import numpy as np

from puelvis.core.arrays import IntArray
from puelvis.core.hashing import digest

TAG = "puelvis.removed."
"""The start of a registered name's tag for each mark."""


def as_keys(marks: Iterable[str]) -> IntArray:
    return np.array([int(mark, 16) for mark in marks], np.uint64)


def mark_keys(kind: str, ids: Iterable[str]) -> IntArray:
    """`kind` is "photo" or "author"."""
    return as_keys(digest(kind, name) for name in np.array(ids, object).tolist())
