"""The view of a dataset that anything fitted gets: its training photos, and no others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from puelvis.core.arrays import Groups, IntArray
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features


@dataclass(frozen=True)
class Train:
    """Training photos, their users and their items, each numbered from zero.

    A sampler or model sees only this, in which no number stands for a held-out photo.
    """

    user: IntArray
    item: IntArray
    features: Features
    dataset_photos: IntArray
    """The dataset's number for each photo."""
    dataset_users: IntArray
    listed_negatives: Callable[[], IntArray | None]
    """Gives the negatives that a published city lists, shape (photos, slots); -1 for none."""

    @classmethod
    def of(cls, dataset: Dataset, photos: IntArray) -> Self:
        users, user = np.unique(dataset.user[photos], return_inverse=True)
        item = np.unique(dataset.item[photos], return_inverse=True)[1]
        return cls(
            user,
            item,
            dataset.features.of(photos),
            photos,
            users,
            partial(_listed, dataset, photos),
        )

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def first_of_review(self) -> IntArray:
        """One photo of each review, which gives the review's user and item."""
        return np.unique(self.review, return_index=True)[1]

    @cached_property
    def photos(self) -> IntArray:
        return np.arange(len(self))

    @cached_property
    def by_user(self) -> Groups:
        return Groups.by(self.user, self.photos, len(self.dataset_users))

    @cached_property
    def by_item(self) -> Groups:
        return Groups.by(self.item, self.photos, int(self.item.max()) + 1)

    @cached_property
    def review(self) -> IntArray:
        return np.unique(self.user * len(self.by_item) + self.item, return_inverse=True)[1]

    def user_index(self, dataset_users: IntArray) -> IntArray:
        """Translate the dataset's users to ours; -1 for one without a training photo."""
        index = np.searchsorted(self.dataset_users, dataset_users)
        return np.where(self.dataset_users.take(index, mode="clip") == dataset_users, index, -1)


def _listed(dataset: Dataset, photos: IntArray) -> IntArray | None:
    """The files list negatives for their own two phases, and for no other split."""
    if dataset.negatives is None or dataset.part is None:
        return None
    for last_part, lists in enumerate((dataset.negatives.select, dataset.negatives.refit)):
        if np.array_equal(photos, np.flatnonzero(dataset.part <= last_part)):
            negatives, real = lists.padded(photos)
            return np.where(real, np.searchsorted(photos, negatives), -1)
    return None
