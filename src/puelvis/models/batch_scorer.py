"""Scores many lists of candidates at once. Evaluation and the saved model both go through here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import embedding

from puelvis.core.arrays import BoolArray, Groups, IntArray, hash_order, spans
from puelvis.data.features import Features
from puelvis.geometry.vectors import mapped
from puelvis.models.base import Scorer, Users
from puelvis.models.histories import Histories

CROWD = 32
_CELLS_AT_ONCE = 2**22
"""Numbers in one chunk of candidates: few enough to stay in the processor's cache."""
_WORTH_A_CHUNK = 40_000
"""So many candidates in all, over queries of one length, repay chunks of their own."""


@torch.no_grad()
def encode_all(scorer: Scorer, features: Features, device: torch.device | str = "cpu") -> Tensor:
    """Encode every photo, without dropout."""
    scorer.to(device).eval()
    return mapped(features, lambda vectors: scorer.encode(vectors.to(device)))


def choose_crowd(user_ids: pd.Index, known: BoolArray) -> IntArray:
    """Sample the known users whose mean score is the non-personal order.

    It goes by a hash of their ids, so that adding or forgetting a user hardly changes the sample.
    """
    users = np.flatnonzero(known)
    return users[hash_order(user_ids.to_numpy(object)[users])[:CROWD]]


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


@dataclass(frozen=True)
class BatchScorer:
    """A fitted scorer, with every photo encoded."""

    scorer: Scorer
    encoded: Tensor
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

    def gather(self, photos: IntArray) -> Tensor:
        """Look up (batch, photos). Rows that are all alike share their memory."""
        if len(photos) > 1 and (photos == photos[0]).all():
            return self.gather(photos[:1]).expand(len(photos), -1, -1)
        return embedding(self.tensor(photos), self.encoded).float()

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.encoded.device)

    @torch.no_grad()
    def score(
        self, users: IntArray, candidates: Tensor, mask: Tensor, items: IntArray | None = None
    ) -> Tensor:
        """Score (batch, candidates, width). A user whom the model cannot know gets the crowd's.

        Cases name their `items`, for the sake of `Histories.users`.
        """
        direct = self.needs_no_crowd(users)
        if direct.all():
            return self.scorer.score(self.users(users, items), candidates, mask)

        def part(chosen: BoolArray) -> tuple[Tensor, Tensor, IntArray | None]:
            rows = self.tensor(chosen)
            return candidates[rows], mask[rows], None if items is None else items[chosen]

        scores = candidates.new_zeros(mask.shape)
        scores[self.tensor(~direct)] = self._crowd_score(*part(~direct))
        if direct.any():
            scores[self.tensor(direct)] = self.score(users[direct], *part(direct))
        return scores

    def _crowd_score(self, candidates: Tensor, mask: Tensor, items: IntArray | None) -> Tensor:
        total = candidates.new_zeros(mask.shape)
        for member in self.people.crowd:
            total += self.scorer.score(
                self.users(np.full(len(mask), member), items), candidates, mask
            )
        return total / max(len(self.people.crowd), 1)

    def users(self, users: IntArray, items: IntArray | None = None) -> Users:
        photos, real = self.people.history.padded(users, None if self.scorer.reads_history else 0)
        index = np.where(users >= 0, self.people.index[users], -1)
        asked = None if items is None else self.tensor(items)
        return self.histories.users(
            self.tensor(index), self.tensor(photos), self.tensor(real), asked
        )
