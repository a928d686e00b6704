"""Runs the stages' work on each item that no request should do, when a model is saved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.site.picks.stages import stages_of

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel


class ChangedItems:
    """The items to work on, and the catalogue's columns as arrays."""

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
    """One item's photos, in an order that is random but that a few more photos do not upset."""

    items: ChangedItems
    number: int
    photos: IntArray

    def __getitem__(self, name: str) -> np.ndarray:
        return self.items[name][self.photos]

    @property
    def embeddings(self) -> FloatArray:
        assert self.items.model.embeddings is not None
        return self.items.model.embeddings[self["row"]]


def precomputed(model: SavedModel, items: pd.Series | None = None) -> SavedModel:
    """Do the stages' work on some items again, or on all."""
    work = ChangedItems(model, items)
    for stage in stages_of(model):
        stage.precompute(work)
    return replace(model, catalogue=model.catalogue.assign(**work.written))
