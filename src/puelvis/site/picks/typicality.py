"""Prefers photos that other authors' photos of the item agree with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.geometry.projection import BLOCK, unit
from puelvis.site.picks.stage import STANDS_OUT, Signal, within_item

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.site.picks.stage import ChangedItems

_BACKGROUND_SIZE = 512
"""The size of the sample of other items' photos that each item is compared with."""
_AGREEING_AUTHORS = 10
_NEAREST_ELSEWHERE = 10
_ELSEWHERE_WEIGHT = 0.75
_MAX_VOTERS = 1024
_BREAKS_TIES = 0.01
_AUTHORS_FOR_WORDS = 4


class Typicality(Signal):
    name = "typicality"
    words = ("typical of the item",)
    full_from_authors: int = 12
    """Its weight rises from 0 with two authors to full with this many."""
    beside_appeal: float = 0.3
    """The factor on its weight where appeal is known, which predicts better what people like."""
    beside_appeal_from_authors: int = 30
    """With fewer authors, that factor shrinks in proportion."""

    def precompute(self, items: ChangedItems) -> None:
        projection, embeddings = self.model.projection, self.model.embeddings
        assert projection and embeddings is not None
        typicality = items.writable("typicality", np.float32(0))
        is_voter = items["votes"] & (self.model.catalogue["flaw"] == "").to_numpy()
        background = np.flatnonzero(is_voter)
        if len(background) > _BACKGROUND_SIZE:
            lowest = np.argpartition(items["key"][background], _BACKGROUND_SIZE)[:_BACKGROUND_SIZE]
            background = background[lowest]
        common = unit(projection.content(embeddings[items["row"][background]]))
        their_items = items.by_item.owners[background]
        for item in items:
            found = agreement(
                unit(projection.content(item.embeddings)),
                item["author"],
                item["duplicates"],
                np.flatnonzero(is_voter[item.photos]),
                common[their_items != item.number],
            )
            shown = found[item["votes"]] if item["votes"].any() else found
            typicality[item.photos] = ((found - shown.mean()) / (shown.std() + 1e-6)).clip(-99, 99)

    def per_photo(self, photos: pd.DataFrame) -> FloatArray:
        values, authors = photos["typicality"].to_numpy(float), _authors_of_item(photos)
        if self.full_from_authors > 2:
            values = values * ((authors - 2) / (self.full_from_authors - 2)).clip(_BREAKS_TIES, 1)
        self._is_typical = (values > STANDS_OUT) & (authors >= _AUTHORS_FOR_WORDS)
        left = self.beside_appeal * np.minimum(authors.clip(1) / self.beside_appeal_from_authors, 1)
        return values * np.where(photos["appeal"].notna(), left, 1)

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> Sequence[BoolArray]:
        return [self._is_typical]


def _authors_of_item(photos: pd.DataFrame) -> IntArray:
    item, (author, names) = photos["item_number"].to_numpy(), photos["author"].factorize()
    reviews = np.sort((item * len(names) + author)[photos["votes"].to_numpy()])
    reviews = reviews[np.diff(reviews, prepend=-1) > 0]  # np.unique takes ten times as long.
    return np.bincount(reviews // len(names), minlength=item.max() + 1)[item]


def agreement(
    content: FloatArray,
    author: IntArray,
    duplicates: IntArray,
    voters: IntArray,
    elsewhere: FloatArray,
) -> FloatArray:
    """Return each photo's mean similarity to the nearest photos of the most agreeing other authors.

    Similarity to the photos from `elsewhere` is subtracted, since every item has people and sky.
    Time and memory grow with the number of photos, and not with its square.
    """
    voters = voters[:_MAX_VOTERS]
    voters = voters[np.argsort(author[voters], kind="stable")]
    authors, firsts = np.unique(author[voters], return_index=True)
    votes, found = content[voters], np.zeros(len(content))
    for span in spans(len(found), BLOCK):
        if len(authors):
            near = content[span] @ votes.T
            near[duplicates[span, None] == duplicates[voters]] = 0  # A copy is no second opinion.
            nearest = np.maximum.reduceat(near, firsts, axis=1)
            if len(authors) > 1:  # A lone author's photos can only agree with each other.
                nearest[author[span, None] == authors] = -1
            found[span] = _mean_of_top(nearest, max(min(_AGREEING_AUTHORS, len(authors) - 1), 1))
        if len(elsewhere):
            common = _mean_of_top(content[span] @ elsewhere.T, _NEAREST_ELSEWHERE)
            found[span] -= _ELSEWHERE_WEIGHT * common
    return found


def _mean_of_top(values: FloatArray, count: int) -> FloatArray:
    count = min(count, values.shape[1])
    values.partition(-count, axis=1)
    return values[:, -count:].sum(1) / count


class Crowd(Signal):
    """The prior of a model from release 0.1: the mean score of a sample of users."""

    name = "crowd"
    words = ("suits most users",)

    def precompute(self, items: ChangedItems) -> None:
        from puelvis.site.picks.index import Index

        index, scores = Index(self.model), items.writable("typicality", np.float32(0))
        scorer, strangers = index.batch_scorer, np.full(len(index.items), -1)
        for chunk in scorer.chunks(strangers, index.by_item.sizes):
            photos, real = index.by_item.padded(chunk)
            encoded = scorer.gather(index.rows[photos])
            scored = scorer.score(strangers[chunk], encoded, scorer.tensor(real))
            scores[photos[real]] = scored.numpy()[real]

    def per_photo(self, photos: pd.DataFrame) -> FloatArray:
        """Beside other signals, the scores are standardised."""
        scores, policy = photos["typicality"].to_numpy(float), self.model.policy
        is_alone = not (policy.boosts or policy.half_life or policy.signal or self.model.learnt)
        return scores if is_alone else within_item(photos, scores)
