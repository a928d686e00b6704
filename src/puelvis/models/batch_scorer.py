"""Scores many lists of candidates at once, for evaluation and for the saved model.

It takes a torch `Scorer` with tensors, or a `FittedScorer` with NumPy arrays.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from puelvis.core import arrays
from puelvis.core.arrays import Array, BoolArray, Groups, IntArray, namespace, spans, take_rows
from puelvis.data.features import Features
from puelvis.data.split import Train
from puelvis.models.fitted import FittedScorer
from puelvis.models.formulas import Users

if TYPE_CHECKING:
    from puelvis.models.base import Scorer

CROWD = 32
_CELLS_AT_ONCE = 2**22
"""Numbers in one chunk of candidates: few enough to stay in the processor's cache."""
_WORTH_A_CHUNK = 40_000
"""So many candidates in all, over queries of one length, repay chunks of their own."""
_PRIOR_PHOTOS = 2


def encode_all(scorer: "Scorer | FittedScorer", features: Features, device: Any = "cpu") -> Array:
    """Encode every photo, without dropout."""
    if isinstance(scorer, FittedScorer):
        chunks = features.chunks(np.arange(len(features.rows)))
        return np.concatenate([scorer.encode(vectors) for vectors in chunks])
    import torch

    from puelvis.geometry.vectors import map_vectors

    scorer.to(device).eval()
    with torch.no_grad():
        return map_vectors(features, lambda vectors: scorer.encode(vectors.to(device)))


def choose_crowd(user_ids: pd.Index, known: BoolArray) -> IntArray:
    """Sample the known users whose mean score is the non-personal order.

    It goes by a hash of their ids, so that adding or forgetting a user hardly changes the sample.
    """
    users = np.flatnonzero(known)
    return users[arrays.hash_order(user_ids.to_numpy(object)[users])[:CROWD]]


@dataclass(frozen=True)
class People:
    """What is known of each user."""

    index: IntArray
    """Their row in the model's table of users, or -1."""
    history: Groups
    """Their photos."""
    crowd: IntArray
    author: IntArray
    """Each photo's user."""
    item: IntArray
    seen: IntArray
    """The photos from which what is usual for an item may be learnt."""

    @classmethod
    def of(cls, train: Train) -> Self:
        users = np.arange(len(train.by_user))
        return cls(users, train.by_user, users[:0], train.user, train.item, train.photos)


@dataclass(frozen=True)
class Histories:
    """Every photo encoded, with the mean of its item, for a model that reads users' own photos."""

    encoded: Array
    item: Array
    item_means: Array
    trust: Array
    """Per photo: near 1 where many other users' photos make its item's mean, 0 where none do."""

    @classmethod
    def of(cls, encoded: Array, user: IntArray, item: IntArray, seen: IntArray) -> Self:
        """Only the `seen` photos enter an item's mean, and only they are given one."""
        by_item = Groups.by(item[seen], seen, int(item.max(initial=0)) + 1)
        rows = arrays.as_numpy(encoded)
        means = np.zeros((len(by_item), rows.shape[1]), np.float32)
        for number in np.flatnonzero(by_item.sizes).tolist():
            means[number] = take_rows(rows, by_item[number]).sum(0)
        means /= by_item.sizes.clip(1).astype(np.float32)[:, None]
        reviews = user[seen] * len(by_item) + item[seen]
        _, review, review_sizes = np.unique(reviews, return_inverse=True, return_counts=True)
        others = np.zeros(len(item))
        others[seen] = by_item.sizes[item[seen]] - review_sizes[review]
        trust = (others / (others + _PRIOR_PHOTOS)).astype(np.float32)
        return cls(encoded, *(arrays.array_like(a, encoded) for a in (item.copy(), means, trust)))

    def users(self, index: Array, photos: Array, mask: Array, asked: Array = None) -> Users:
        """Gather (batch, photos). The item that each row is `asked` about gives no mean.

        That mean would be of the candidates that training saw, and so give away the one it did not.
        """
        items, trust = self.item[photos], self.trust[photos]
        if asked is not None:
            trust = trust * (items != asked[:, None])
        means = take_rows(self.item_means, items)
        means *= trust[..., None]
        return Users(index, take_rows(self.encoded, photos), mask, means)


@dataclass(frozen=True)
class BatchScorer:
    """A fitted scorer, with every photo encoded."""

    scorer: "Scorer | FittedScorer"
    encoded: Array
    people: People

    @cached_property
    def histories(self) -> Histories:
        seen = self.people.seen if self.scorer.reads_history else self.people.seen[:0]
        return Histories.of(self.encoded, self.people.author, self.people.item, seen)

    def knows(self, users: IntArray) -> BoolArray:
        """Whether the scores are personal. User -1 is a stranger."""
        if self.scorer.reads == "nothing":
            return np.zeros(len(users), dtype=bool)
        if self.scorer.reads == "id":
            return (users >= 0) & (self.people.index[users] >= 0)
        return (users >= 0) & (self.people.history.sizes[users] > 0)

    def needs_no_crowd(self, users: IntArray) -> BoolArray:
        return self.knows(users) | (self.scorer.reads == "nothing")

    def chunks(self, users: IntArray, lengths: IntArray) -> Iterator[IntArray]:
        """Group queries of like shape, so that little padding is scored."""
        history = np.where(users >= 0, self.people.history.sizes[users], 0)
        # A popular item's queries go by their exact length, and so end up sharing one list.
        is_popular = np.bincount(lengths)[lengths] * lengths >= _WORTH_A_CHUNK
        length_band = np.where(is_popular, -lengths, np.ceil(3 * np.log2(lengths + 1)))
        shape = length_band * 100 + np.ceil(2 * np.log2(history + 1))
        order = np.lexsort((lengths, shape))
        for alike in np.split(order, np.flatnonzero(np.diff(shape[order])) + 1):
            longest, deepest = lengths[alike].max(initial=1), history[alike].max(initial=0)
            cells = (longest + deepest) * self.encoded.shape[1] + longest * deepest
            yield from (alike[span] for span in spans(len(alike), _CELLS_AT_ONCE // max(cells, 1)))

    def gather(self, photos: IntArray) -> Array:
        """Look up (batch, photos). Rows that are all alike share their memory."""
        if len(photos) > 1 and (photos == photos[0]).all():
            first = self.gather(photos[:1])
            return namespace(first).broadcast_to(first, (len(photos), *first.shape[1:]))
        return take_rows(self.encoded, self.asarray(photos))

    def asarray(self, values: np.ndarray) -> Array:
        return arrays.array_like(values, self.encoded)

    def score(
        self, users: IntArray, candidates: Array, mask: Array, items: IntArray | None = None
    ) -> Array:
        """Score (batch, candidates, width). A user whom the model cannot know gets the crowd's.

        Cases name their `items`, for the sake of `Histories.users`.
        """
        xp, direct = namespace(candidates), self.needs_no_crowd(users)
        if direct.all():
            with nullcontext() if xp is np else xp.no_grad():
                return self.scorer.score(self.users(users, items), candidates, mask)

        def part(chosen: BoolArray) -> tuple[Array, Array, IntArray | None]:
            rows = self.asarray(chosen)
            return candidates[rows], mask[rows], None if items is None else items[chosen]

        scores = xp.zeros_like(mask, dtype=candidates.dtype)
        of_strangers, crowd = part(~direct), self.people.crowd
        crowd = crowd[self.knows(crowd)]
        total = sum(self.score(np.full((~direct).sum(), user), *of_strangers) for user in crowd)
        scores[self.asarray(~direct)] = total / max(len(crowd), 1)
        if direct.any():
            scores[self.asarray(direct)] = self.score(users[direct], *part(direct))
        return scores

    def score_pairs(self, users: IntArray, photos: IntArray) -> np.ndarray:
        """Score each photo for its user, as the only candidate of a list."""
        scores, lengths = np.empty(len(users), np.float32), np.ones(len(users), int)
        for chunk in self.chunks(users, lengths):
            mask = self.asarray(np.ones((len(chunk), 1), bool))
            found = self.score(users[chunk], self.gather(photos[chunk, None]), mask)
            scores[chunk] = arrays.as_numpy(found)[:, 0]
        return scores

    def users(self, users: IntArray, items: IntArray | None = None) -> Users:
        photos, real = self.people.history.padded(users, None if self.scorer.reads_history else 0)
        index = np.where(users >= 0, self.people.index[users], -1)
        asked = None if items is None else self.asarray(items)
        index, photos, real = map(self.asarray, (index, photos, real))
        return self.histories.users(index, photos, real, asked)
