"""Cuts a dataset into what is trained on and what is held out, under any protocol."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.core.settings import Protocol
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features

SAMPLE, _PHOTOS_A_USER = 40_000, 256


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
        negatives = partial(_listed, dataset, photos)
        return cls(user, item, dataset.features.of(photos), photos, users, negatives)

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

    @cached_property
    def sample(self) -> IntArray:
        """Photos enough to estimate a mean or a covariance."""
        if len(self) <= SAMPLE:
            return self.photos
        return np.sort(np.random.default_rng(0).choice(len(self), SAMPLE, replace=False))

    @cached_property
    def sample_by_user(self) -> IntArray:
        """As many, chosen user by user, so that pairs stay together. Single photos come last."""
        if len(self) <= SAMPLE:
            return self.photos
        rng = np.random.default_rng(0)
        by_user = self.by_user.shuffled(rng)
        photos = by_user.values[by_user.positions < _PHOTOS_A_USER]
        place = rng.random(len(by_user)) + (by_user.sizes < 2)
        return np.sort(photos[np.argsort(place[self.user[photos]], kind="stable")[:SAMPLE]])

    def subsample(self) -> Self:
        """Keep only `sample_by_user`, for a fit that would otherwise hold every review."""
        kept = self.sample_by_user
        columns = {name: getattr(self, name)[kept] for name in ("user", "item", "dataset_photos")}
        return replace(self, features=self.features.of(kept), **columns)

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


@dataclass(frozen=True)
class Fold:
    """Sorted photo numbers for one phase of fitting."""

    train: IntArray
    held_out: IntArray
    """Each of these is one case."""
    pool: IntArray
    """Where a case's other candidates come from: train, or the photos of the cold items."""
    history: IntArray
    """What may be read of a user at query time."""
    owned: IntArray
    """What counts toward --min-user-photos: train, and all that a cold user could have given."""

    @classmethod
    def in_matrix(cls, train: IntArray, held_out: IntArray) -> "Fold":
        return cls(train, held_out, pool=train, history=train, owned=train)


@dataclass(frozen=True)
class Split:
    select: Fold
    """Train, with validation held out."""
    refit: Fold
    """Train + validation, with test held out."""

    @property
    def fingerprint(self) -> str:
        folds = (self.select, self.refit)
        return digest(*(part for f in folds for part in (f.train, f.held_out, f.history)))


def make_split(dataset: Dataset, protocol: Protocol) -> Split:
    if protocol.given_photos and not protocol.has_cold_users:
        raise InputError("--given-photos needs --scenario cold-user or cold-both.")
    splitter = _Splitter(dataset, protocol)
    if dataset.part is not None and protocol.is_papers:
        train, validation, test = (np.flatnonzero(dataset.part == part) for part in range(3))
        if not len(train):
            raise InputError(f"{dataset.name}: the split column marks no row as train.")
        if protocol.split_seed:
            log.warning(f"{dataset.name} has its own split: --split-seed does not change its test.")
        # Without validation rows, the number of epochs is still chosen on unseen photos.
        select = Fold.in_matrix(train, validation) if len(validation) else splitter.fold(train)
        return Split(select, Fold.in_matrix(np.union1d(train, validation), test))
    if dataset.part is not None:
        log.warning(f"{dataset.name}: its own split is set aside for the protocol {protocol.name}.")
    refit = splitter.fold(np.arange(len(dataset)))
    return Split(splitter.fold(refit.train), refit)


def count_leaks(dataset: Dataset, split: Split) -> int:
    """Warn of held-out photos whose very vector is also trained on, and count them."""
    leaks = sum(
        int(np.isin(dataset.hashes[fold.held_out], dataset.hashes[fold.train]).sum())
        for fold in (split.select, split.refit)
    )
    if leaks:
        log.warning(
            f"{dataset.name}: {leaks:,} held-out photos have a vector identical to a training "
            "photo's. Such duplicates can flatter the metrics."
        )
    return leaks


def describe(dataset: Dataset, split: Split) -> dict[str, int]:
    train, validation = len(split.select.train), len(split.refit.train) - len(split.select.train)
    part = dataset.part
    if part is not None and np.array_equal(split.refit.train, np.flatnonzero(part == 0)):
        train, validation = train + validation, 0
    return {
        "users": len(dataset.user_ids) if dataset.has_users else 0,
        "items": len(dataset.item_ids),
        "photos": len(dataset),
        "dim": dataset.features.width,
        "train_photos": train,
        "validation_photos": validation,
        "test_photos": len(split.refit.held_out),
        "test_users": len(np.unique(dataset.user[split.refit.held_out])),
    }


class _Splitter:
    """Holds out part of some photos. Splitting twice gives test, then validation."""

    def __init__(self, dataset: Dataset, protocol: Protocol) -> None:
        self.dataset, self.protocol = dataset, protocol
        self.rng = np.random.default_rng(protocol.split_seed)
        self.unit = dataset.review if protocol.unit == "review" else np.arange(len(dataset))
        self.time = _times(dataset) if protocol.holdout == "latest" else np.zeros(len(dataset))

    def fold(self, photos: IntArray) -> Fold:
        if self.protocol.scenario == "in-matrix":
            held = self._with_warm_item(photos, self._last_unit(photos))
            return Fold.in_matrix(photos[~held], photos[held])
        scenario, nothing = self.protocol.scenario, np.zeros(len(photos), dtype=bool)
        cold_user = nothing if scenario == "cold-item" else self._of_cold_users(photos)
        cold_item = nothing if scenario == "cold-user" else self._of_cold_items(photos)
        warm = ~cold_user & ~cold_item
        if not warm.any():
            raise InputError(f"{self.dataset.name} is too small for {scenario}.")
        user, item = self.dataset.user[photos], self.dataset.item[photos]
        if scenario == "cold-user":
            held = cold_user & self._last_unit(photos) & np.isin(item, item[warm])
        elif scenario == "cold-item":
            held = cold_item & np.isin(user, user[warm])
        else:
            held = cold_item & cold_user
        could_give = photos[cold_user & ~cold_item & ~held]
        return Fold(
            train=photos[warm],
            held_out=photos[held],
            pool=photos[warm if scenario == "cold-user" else cold_item],
            history=np.union1d(photos[warm], self._given(could_give)),
            owned=np.union1d(photos[warm], could_give),
        )

    def _last_unit(self, photos: IntArray) -> BoolArray:
        """Mark one review or photo of each user who has two or more: the latest, ties at random."""
        _, first, unit = np.unique(self.unit[photos], return_index=True, return_inverse=True)
        user = self.dataset.user[photos[first]]
        time = np.full(len(first), -np.inf)
        np.maximum.at(time, unit, self.time[photos])
        order = np.lexsort((self.rng.random(len(first)), time, user))
        last = order[np.append(np.diff(user[order]) != 0, True)]
        return np.isin(unit, last[np.bincount(user)[user[last]] >= 2])

    def _with_warm_item(self, photos: IntArray, held: BoolArray) -> BoolArray:
        """Return to training what would leave its item without a training photo."""
        item = self.dataset.item[photos]
        return held & np.isin(item, item[~held])

    def _of_cold_users(self, photos: IntArray) -> BoolArray:
        user = self.dataset.user[photos]
        return np.isin(user, self._cold(user, self.unit[photos], np.zeros(len(photos))))

    def _of_cold_items(self, photos: IntArray) -> BoolArray:
        item = self.dataset.item[photos]
        return np.isin(item, self._cold(item, self.dataset.review[photos], self.time[photos]))

    def _cold(self, owner: IntArray, unit: IntArray, time: FloatArray) -> IntArray:
        """Choose a share of the owners of two or more units: the newest, ties at random."""
        units = np.bincount(owner[np.unique(unit, return_index=True)[1]])
        born = np.full(len(units), np.inf)
        np.minimum.at(born, owner, time)
        eligible = np.flatnonzero(units >= 2)
        order = np.lexsort((self.rng.random(len(eligible)), -born[eligible]))
        return eligible[order[: int(np.ceil(self.protocol.cold_share * len(eligible)))]]

    def _given(self, photos: IntArray) -> IntArray:
        """Choose the photos that cold users show at query time: their earliest, ties at random."""
        order = np.lexsort((self.rng.random(len(photos)), self.time[photos]))
        by_user = self.dataset.by_user(photos[order])
        return by_user.values[by_user.positions < self.protocol.given_photos]


def _times(dataset: Dataset) -> FloatArray:
    """Return each photo's time. An undated one counts as the oldest."""
    return np.where(np.isnat(dataset.times), -np.inf, dataset.times.astype(float))
