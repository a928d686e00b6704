"""Gathers users' own photos for a model that reads them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from puelvis.core.arrays import IntArray, spans
from puelvis.data.features import CHUNK
from puelvis.models.base import Users

_PRIOR_PHOTOS = 2


@dataclass(frozen=True)
class Histories:
    """Every photo encoded, with what is usual for its item."""

    encoded: Tensor
    item: Tensor
    item_means: Tensor
    trust: Tensor
    """Per photo: near 1 where many other users' photos make its item's mean, 0 where none do."""

    @classmethod
    def of(cls, encoded: Tensor, user: IntArray, item: IntArray, seen: IntArray) -> Self:
        """Only the `seen` photos enter an item's mean, and only they are given one."""
        items = torch.tensor(item, device=encoded.device)
        sums = encoded.new_zeros(int(item.max(initial=0)) + 1, encoded.shape[1]).float()
        for span in spans(len(seen), CHUNK):
            sums.index_add_(0, items[seen[span]], encoded[seen[span]])
        sizes = np.bincount(item[seen], minlength=len(sums))
        _, review, own = np.unique(
            user[seen] * len(sums) + item[seen], return_inverse=True, return_counts=True
        )
        others = np.zeros(len(item))
        others[seen] = sizes[item[seen]] - own[review]
        means = sums / sums.new_tensor(sizes.clip(1))[:, None]
        return cls(encoded, items, means, sums.new_tensor(others / (others + _PRIOR_PHOTOS)))

    def users(
        self, index: Tensor, photos: Tensor, mask: Tensor, asked: Tensor | None = None
    ) -> Users:
        """Gather (batch, photos). The item that each row is `asked` about gives no mean.

        That mean would be of the candidates that training saw, and so give away the one it did not.
        """
        items, trust = self.item[photos], self.trust[photos]
        if asked is not None:
            trust = trust * (items != asked[:, None])
        means = embedding(items, self.item_means).mul_(trust[..., None])
        return Users(index, embedding(photos, self.encoded).float(), mask, means)
