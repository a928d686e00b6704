"""What must stay off every list: photos taken down, users forgotten, and photos to avoid."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.hashing import digest
from puelvis.data.dataset import Dataset
from puelvis.geometry.direction import cosines
from puelvis.geometry.projection import Projection

log = logging.getLogger(__name__)

Kind = Literal["photo", "author"]


def marks_of(kind: Kind, ids: Iterable[str]) -> list[str]:
    """Hash ids, so that they can be kept out while the model no longer names them."""
    return [digest(kind, name) for name in ids]


def keys_of(photos: Iterable[str]) -> IntArray:
    """Hash photos' ids to 64 bits, quickly. Sorting by them gives a steady random order."""
    return pd.util.hash_array(np.array(photos, dtype=object), categorize=False)


@dataclass(frozen=True)
class Rule:
    """Never show photos like these."""

    name: str
    encoder: str | None
    direction: tuple[float, ...] = ()
    """In the encoder's projection, so that any model of that encoder can apply it."""
    threshold: float = 0
    examples: tuple[int, ...] = ()
    """The keys of the catalogue photos that it was taught to hide."""
    kept: tuple[int, ...] = ()
    files: tuple[tuple[float, ...], ...] = ()
    """The vectors of examples from outside the catalogue, for when it is taught more."""
    kept_files: tuple[tuple[float, ...], ...] = ()

    def fits(self, encoder: str | None, features: int) -> bool:
        return features == len(self.direction) and (
            self.encoder == encoder or None in (self.encoder, encoder)
        )

    def margins(self, projection: Projection, embeddings: FloatArray) -> FloatArray:
        """Return how far each look lies on the hidden side of the line."""
        direction = projection.from_encoder(np.array(self.direction))
        return cosines(projection.content(embeddings), direction) - self.threshold

    def hides(self, margins: FloatArray, keys: IntArray) -> BoolArray:
        """Its examples and counter-examples stay on their side, wherever the line runs."""
        is_example, is_kept = (
            np.isin(keys, np.array(given, np.uint64)) for given in (self.examples, self.kept)
        )
        return ((margins >= 0) | is_example) & ~is_kept


_RULES = TypeAdapter(tuple[Rule, ...])


@dataclass(frozen=True)
class Takedowns:
    marks: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Self:
        rules = _RULES.validate_python(manifest.get("rules", ()))
        return cls(frozenset(manifest["about"].get("removed", ())), rules)

    def __or__(self, newer: "Takedowns") -> "Takedowns":
        rules = {rule.name: rule for rule in (*self.rules, *newer.rules)}
        return Takedowns(self.marks | newer.marks, tuple(rules.values()))

    def covers(self, kind: Kind, ids: pd.Series | pd.Index) -> BoolArray:
        if not self.marks:
            return np.zeros(len(ids), bool)
        codes, distinct = pd.factorize(ids)
        is_marked = [mark in self.marks for mark in marks_of(kind, distinct.tolist())]
        return np.array([*is_marked, False])[codes]  # A null id has the code -1.

    def bars(self, photos: pd.Series | pd.Index, authors: pd.Series | pd.Index) -> BoolArray:
        """Which of these photos were taken down, or are a forgotten user's."""
        return self.covers("photo", photos) | self.covers("author", authors)

    def admitted(self, dataset: Dataset) -> Dataset | None:
        """Return the dataset without what is barred; None if that is all of it."""
        is_forgotten = self.covers("author", dataset.user_ids)[dataset.user]
        if not (barred := is_forgotten | self.covers("photo", dataset.photo_ids)).any():
            return dataset
        log.warning(
            f"Left out {barred.sum():,} photos that were taken down, or whose user was "
            "forgotten. --restore brings them back."
        )
        return None if barred.all() else dataset.subset(~barred)

    def less(self, dataset: Dataset) -> "Takedowns":
        """Lift the marks of the dataset's photos and users."""
        photos, users = dataset.photo_ids.tolist(), dataset.user_ids.tolist()
        marks = self.marks.difference(marks_of("photo", photos), marks_of("author", users))
        return Takedowns(marks, self.rules)
