"""A city in memory: who took each photo, of which item, and the photo's vector."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.core.errors import InputError, some
from puelvis.core.hashing import digest
from puelvis.data.features import Features
from puelvis.data.triads import PARTS

log = logging.getLogger(__name__)

Origin = Literal["own", "published", "synthetic"]


@dataclass(frozen=True)
class Dataset:
    """Users, items and photos are dense integers here, numbered in the order of their ids.

    So the order of a table's rows has no effect on any result.
    """

    name: str
    folder: Path
    origin: Origin
    encoder: str | None
    user_ids: pd.Index
    item_ids: pd.Index
    photo_ids: pd.Index
    user: IntArray
    """Each photo's author."""
    item: IntArray
    features: Features
    hashes: IntArray
    """Equal for photos whose vectors are equal."""
    part: IntArray | None
    """Each photo's place in PARTS, where the table decides the split."""
    dates: pd.Series | None
    """Each photo's date as the table spells it, indexed by line."""
    date_order: str | None = None

    @classmethod
    def build(
        cls,
        table: pd.DataFrame,
        matrix: FloatArray,
        source: Path,
        *,
        name: str,
        origin: Origin,
        encoder: str | None,
        date_order: str | None = None,
        stages: tuple[int, ...] = (),
    ) -> Self:
        """Index a table of user, item, photo and `row` of the matrix, which came from `source`."""
        table = table.sort_values(["photo", *table.columns.intersection(["date"])], kind="stable")
        hashes = Features(matrix, table["row"].to_numpy()).checked_hashes(table["photo"], source)
        repeat = table["photo"].duplicated().to_numpy()
        if len(clash := table["photo"][repeat & (hashes != np.roll(hashes, 1))]):
            raise InputError(
                f"{source}: the photo {clash.iloc[0]!r} is listed twice with different vectors. "
                "Give each photo an id of its own."
            )
        if repeat.any():
            log.warning(
                f"{name}: {repeat.sum():,} rows repeat a photo ({some(table['photo'][repeat])}). "
                "Each photo counts once."
            )
        table = table[~repeat]
        user, user_ids = pd.factorize(table["user"], sort=True)
        item, item_ids = pd.factorize(table["item"], sort=True)
        return cls(
            name=name,
            folder=source.parent,
            origin=origin,
            encoder=encoder,
            user_ids=user_ids,
            item_ids=item_ids,
            photo_ids=pd.Index(table["photo"]),
            user=user,
            item=item,
            features=Features(matrix, table["row"].to_numpy(), stages),
            hashes=hashes[~repeat],
            part=pd.Index(PARTS).get_indexer(table["split"]) if "split" in table else None,
            dates=table.get("date"),
            date_order=date_order,
        )

    def __len__(self) -> int:
        return len(self.user)

    @property
    def synthetic(self) -> bool:
        return self.origin == "synthetic"

    @property
    def label(self) -> str:
        """Its name as it stands beside any number."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @cached_property
    def review(self) -> IntArray:
        """Each photo's review: all photos of one (user, item) share one."""
        return np.unique(self.user * len(self.item_ids) + self.item, return_inverse=True)[1]

    @cached_property
    def fingerprint(self) -> str:
        ids = [index.tolist() for index in (self.user_ids, self.item_ids, self.photo_ids)]
        return digest(ids, self.user, self.item, self.hashes)

    def by_user(self, photos: IntArray) -> Groups:
        return Groups.by(self.user[photos], photos, len(self.user_ids))

    def by_item(self, photos: IntArray) -> Groups:
        return Groups.by(self.item[photos], photos, len(self.item_ids))

    def triads(self, photos: IntArray | slice = slice(None)) -> pd.DataFrame:
        """Return the outside ids of some photos."""
        return pd.DataFrame(
            {
                "user": self.user_ids[self.user[photos]],
                "item": self.item_ids[self.item[photos]],
                "photo": self.photo_ids[photos],
            }
        )
