"""The four kinds of stage. A new stage is one subclass, and one line in `stages.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.core.config import Config
from puelvis.core.plugins import PlugIn

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from puelvis.core.arrays import BoolArray
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

STANDS_OUT = 0.5
"""In standard deviations: how far above its item a photo must be for `why` to say so."""


class Stage(PlugIn):
    """One step from an item's photos to picks.

    Annotated attributes with a default are its settings, which a saved model stores.
    """

    name: ClassVar[str] = ""
    Options: ClassVar[type[Config]] = Config
    """What a request may ask of it. Flags, keywords and HTTP schemas derive from these fields."""
    words: Sequence[str] = ()
    """The phrases that it can add to a pick's `why`."""
    speaks_alone: ClassVar[bool] = False
    """Whether its phrase replaces those of all earlier stages."""

    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def precompute(self, items: ChangedItems) -> None:
        """Write catalogue columns, for the items whose photos have changed since the last save."""

    def load(self, index: Index) -> bool:
        """Prepare for requests, and return whether this model has any use for the stage."""
        return True

    def always_says(self) -> Sequence[BoolArray]:
        """Return, for each of its `words`, the catalogue's photos that it is true of for all."""
        return ()

    def is_used(self, options: frozenset[str]) -> bool:
        """Say whether a request that sets these options needs the stage."""
        return not self.Options.model_fields or not options.isdisjoint(self.Options.model_fields)


class Filter(Stage, ABC):
    """Narrows `candidates.is_allowed`."""

    @abstractmethod
    def filter(self, candidates: Candidates) -> None: ...

    def rejects_picks(self, candidates: Candidates) -> bool:
        """Check only the picks, where all candidates would cost too much. True picks again."""
        return False


class Signal(Stage):
    """Adds to each candidate's score, in which 1 is about one standard deviation.

    Define `per_photo` for what no request changes, since that costs a request nothing. Define
    `per_request` for what depends on the request, and declare its options in `Options`.
    """

    weight: float = 1.0

    def per_photo(self, photos: pd.DataFrame) -> ArrayLike | None:
        """Return a number for each row of the catalogue. NaN counts as 0."""
        return None

    def per_request(self, candidates: Candidates) -> ArrayLike | None:
        """Return a number for each candidate, in the shape (lists, photos)."""
        return None

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        """Return, for each of its `words`, the photos of which it is true."""
        return [within_item(photos, values) > STANDS_OUT for _ in self.words]

    def score(self, candidates: Candidates) -> None:
        if (values := self.per_request(candidates)) is not None:
            values = np.asarray(values)
            candidates.score = candidates.score + values * (self.weight * candidates.spread)
            if self.words:
                candidates.say(self, values > STANDS_OUT)


class Reranker(Stage, ABC):
    """Replaces `candidates.score`, and never writes into it, since it may have to run again."""

    @abstractmethod
    def rerank(self, candidates: Candidates) -> None: ...


class Annotator(Stage, ABC):
    """Adds a column to `candidates.picks`, under the name of a field of `Pick`."""

    @abstractmethod
    def annotate(self, candidates: Candidates) -> None: ...


def item_mean(photos: pd.DataFrame, values: FloatArray) -> FloatArray:
    """Return the mean of each photo's item, without NaN and without hidden photos."""
    item, counts = photos["item_number"].to_numpy(), photos["votes"].to_numpy() & ~np.isnan(values)
    sums = np.bincount(item, np.where(counts, values, 0))
    return (sums / np.bincount(item, counts).clip(1))[item]


def within_item(photos: pd.DataFrame, values: FloatArray) -> FloatArray:
    """Standardise a number within each item. NaN gives 0."""
    centred = values - item_mean(photos, values)
    spread = np.sqrt(item_mean(photos, centred**2))
    return np.nan_to_num(np.where(spread > 1e-9, centred / (spread + 1e-9), 0))


class ChangedItems:
    """What `Stage.precompute` works on: some items, and the catalogue's columns as arrays."""

    def __init__(self, model: SavedModel, changed: pd.Series | None) -> None:
        self.model = model
        item, names = pd.factorize(model.catalogue["item"])
        self.by_item = Groups.of_sizes(np.arange(len(item)), np.bincount(item))
        self.numbers = (
            np.arange(len(names)) if changed is None else names.isin(changed).nonzero()[0]
        )
        self.written: dict[str, np.ndarray] = {}
        self._read = {"author": pd.factorize(model.catalogue["author"])[0]}

    def __iter__(self) -> Iterator[Item]:
        keys = self["key"]
        for number in self.numbers.tolist():
            photos = self.by_item[number]
            yield Item(self, number, photos[np.argsort(keys[photos])])

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a column of the whole catalogue. Authors are numbers."""
        if name not in self._read:
            self._read[name] = self.model.catalogue[name].to_numpy()
        return self._read[name]

    def writable(self, name: str, blank: object) -> np.ndarray:
        """Return a column to write into. A new one starts as `blank`, and takes its type."""
        if name not in self.written:
            catalogue, blank = self.model.catalogue, np.asarray(blank)
            held = (
                catalogue[name] if name in catalogue else pd.Series(blank.item(), catalogue.index)
            )
            column = held.fillna(blank.item()).to_numpy(blank.dtype, copy=True)
            self._read[name] = self.written[name] = column
        return self.written[name]


@dataclass(frozen=True)
class Item:
    """One item's photos, ordered by a hash of their ids, so that any prefix is a stable sample."""

    items: ChangedItems
    number: int
    photos: IntArray

    def __getitem__(self, name: str) -> np.ndarray:
        return self.items[name][self.photos]

    @property
    def embeddings(self) -> FloatArray:
        assert self.items.model.embeddings is not None
        return self.items.model.embeddings[self["row"]]
