"""The four kinds of stage. A new stage is one subclass, and one line in `pipeline.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.core.plugins import PlugIn
from puelvis.core.settings import Config
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import Candidates

STANDS_OUT = 0.5
"""How far a signal must raise a photo above its item's mean, in standard deviations, to say so."""


class Reason(NamedTuple):
    """Something that is true of a pick."""

    words: str
    """A phrase for the visitor."""
    data: dict[str, Any]
    """The same for the site: a `code` and its evidence."""


class Stage(PlugIn):
    """One step from an item's photos to picks.

    Annotated attributes with a default are its settings, which a saved model stores.
    """

    name: ClassVar[str] = ""
    Options: ClassVar[type[Config]] = Config
    """What a request may ask of it. Flags, keywords and HTTP schemas derive from these fields."""

    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def precompute(self, items: "ChangedItems") -> None:
        """Write catalogue columns, for the items whose photos have changed since the last save."""

    def load(self, index: Index) -> bool:
        """Prepare for requests, and return whether this model has any use for the stage."""
        return True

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
    words: Sequence[str] = ()
    """What it adds to a pick's `why`, where it makes the photo stand out."""
    code: ClassVar[str] = "signal"
    """The code of that reason."""

    def per_photo(self, photos: pd.DataFrame) -> ArrayLike | None:
        """Return a number for each row of the catalogue. NaN counts as 0."""
        return None

    def per_request(self, candidates: Candidates) -> ArrayLike | None:
        """Return a number for each candidate, in the shape (lists, photos)."""
        return None

    def score(self, candidates: Candidates) -> None:
        if (values := self.per_request(candidates)) is not None:
            values = np.asarray(values)
            candidates.score = candidates.score + values * (self.weight * candidates.spread)
            if self.words:
                is_raised = np.broadcast_to(values > STANDS_OUT, candidates.photos.shape)
                candidates.claims.append((self._reason, is_raised))

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> BoolArray:
        """Mark the photos of which its reason is true, given what `per_photo` has returned."""
        return (within_item(photos, values) > STANDS_OUT) & bool(self.words)

    def reason(self, photo: int) -> Reason:
        """Describe a photo that stands out."""
        return self._reason

    @cached_property
    def _reason(self) -> Reason:
        words = "; ".join(self.words)
        evidence = {"words": words} if self.code == "signal" else {}
        return Reason(words, {"code": self.code, **evidence})


class Reranker(Stage, ABC):
    """Replaces `candidates.score`, and never writes into it, since it may have to run again."""

    @abstractmethod
    def rerank(self, candidates: Candidates) -> None: ...


class Annotator(Stage, ABC):
    """Adds to `candidates.reasons`, or a column to `candidates.picks` for a field of `Pick`."""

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
        self.numbers = np.flatnonzero(names.isin(names if changed is None else changed))
        self.written: dict[str, np.ndarray] = {}
        self._read = {"author": pd.factorize(model.catalogue["author"])[0]}

    def __iter__(self) -> Iterator["Item"]:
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
            held = pd.Series(catalogue.get(name, blank.item()), catalogue.index)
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
        return self.items.model.embeddings[self["row"]]
