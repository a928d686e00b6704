"""The covers and orders that a model serves, with photos as places in its catalogue."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Index
from puelvis.site.picks.pipeline import Pipeline, answered
from puelvis.site.picks.request import Pairs, Request
from puelvis.site.picks.rerankers import Last
from puelvis.site.picks.signals.feedback import users_with_taste

_NOT_REPLAYED = {"explore", "seed", "page_variety", "k"}


class Replay:
    """A model may be asked about another's photos, which it need not all have."""

    def __init__(self, model: SavedModel, photos: pd.DataFrame) -> None:
        self._model, self._index = model, Index(model)
        self._pipeline = Pipeline(model, self._index)
        self._ids = photos["photo"]
        self._items = self._index.item_ids.get_indexer(photos["item"])
        self._places = np.append(pd.Index(photos["key"]).get_indexer(model.catalogue["key"]), -1)

    def knows(self, users: pd.Index) -> BoolArray:
        return users.isin(self._index.user_ids) | users.isin(users_with_taste(self._model))

    def is_last(self) -> BoolArray:
        """Mark the model's own photos that come last: people, a soft rule's and flawed ones."""
        marks = [m for s in self._pipeline.stages if isinstance(s, Last) for m in s.always_says()]
        return np.any([np.zeros(len(self._index.item), bool), *marks], axis=0)

    def covers(self, rows: pd.DataFrame, item: IntArray, photo: IntArray) -> IntArray:
        """Return the first pick for each impression's `user` and `options`, or -1 for none."""
        user = self._visitors_as_one(rows["user"])
        options = rows["options"].cat if "options" in rows else None
        asked = np.zeros(len(rows), int) if options is None else options.codes.to_numpy(int)
        pair = pd.factorize(user.codes.astype(int) * (item.max() + 1) + item)[0]
        case, cases = pd.factorize(asked * (pair.max() + 1) + pair)
        row = np.zeros(len(cases), int)
        row[case] = np.arange(len(rows))
        texts = ["{}"] if options is None else options.categories
        requests = {n: self._replayed(json.loads(texts[n])) for n in np.unique(asked).tolist()}
        chosen = [requests[n] for n in asked[row].tolist()]
        return self._picks(user[row], photo[row], chosen if options else chosen[:1])[case, 0]

    def scores(self, users: pd.Series, item: IntArray, photo: IntArray) -> FloatArray:
        """Return a number that falls along each user's list. What no list has is last."""
        user = self._visitors_as_one(users)
        case, cases = pd.factorize(user.codes.astype(int) * (item.max() + 1) + item)
        row = np.zeros(len(cases), int)
        row[case] = np.arange(len(case))
        photos, first = np.unique(photo, return_index=True)
        options = {"variety": 0, "among": self._ids.iloc[photos].tolist()}
        request = self._request(options, int(np.bincount(item[first]).max()))
        picks = self._picks(user[row], photo[row], [request])
        lists, ranks = np.nonzero(picks >= 0)
        cells = pd.Index(lists * len(self._ids) + picks[lists, ranks])
        return -np.append(ranks, np.inf)[cells.get_indexer(case * len(self._ids) + photo)]

    def _visitors_as_one(self, users: pd.Series) -> pd.Categorical:
        names = users.cat.categories
        codes, distinct = pd.factorize(names.where(self.knows(names), ""))
        return pd.Categorical.from_codes(codes[users.cat.codes], distinct)

    def _request(self, options: Mapping[str, Any], k: int = 1) -> Request:
        return Request(self._index, self._pipeline.options, k, options)

    def _replayed(self, logged: Mapping[str, Any]) -> Request:
        """Ask what the site asked. A topic that the model no longer knows is left out."""
        options = {name: value for name, value in logged.items() if name not in _NOT_REPLAYED}
        if options.get("query") not in self._model.topics:
            options.pop("query", None)
        with suppress(InputError):
            return self._request(options)
        return self._request({})

    def _picks(
        self, user: pd.Categorical, photo: IntArray, requests: Sequence[Request]
    ) -> IntArray:
        """Answer each user's request for the item of a photo."""
        numbers = self._index.user_ids.get_indexer(user.categories)[user.codes]
        pairs = Pairs(numbers, self._items[photo], np.arange(len(photo)), user.tolist())
        return self._places[answered(self._pipeline, requests, pairs).picks["photo"]]
