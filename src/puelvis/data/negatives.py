"""The negatives that the authors drew, and published with a prepared city."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import Groups, IntArray
from puelvis.core.errors import InputError, brief
from puelvis.io.files import check_format

FILE = "published-negatives.parquet"
FORMAT = 1


@dataclass(frozen=True)
class Negatives:
    """For each phase of fitting, list p holds the negatives of photo p, as photo numbers."""

    photo_ids: pd.Index
    select: Groups
    """From TRAIN_IMG."""
    refit: Groups
    """From TRAIN_DEV_IMG."""

    def of(self, photo_ids: pd.Index, part: IntArray) -> "Negatives":
        """Number the photos as a dataset does, and keep only those that each phase trains on.

        So a table that was cut or split anew since the import leaks no held-out photo.
        """
        number = photo_ids.get_indexer(self.photo_ids).astype(np.int32)

        def renumbered(groups: Groups, last_part: int) -> Groups:
            trained = np.where(part[number] <= last_part, number, -1)
            positive, negative = np.repeat(trained, groups.sizes), trained[groups.values]
            kept = (positive >= 0) & (negative >= 0)
            return Groups.by(positive[kept], negative[kept], len(photo_ids))

        return Negatives(photo_ids, renumbered(self.select, 0), renumbered(self.refit, 1))

    def counts(self, user: IntArray) -> dict[str, int]:
        """Count those of train + validation, and how many of them the user took."""
        own = user[self.refit.values] == np.repeat(user, self.refit.sizes)
        return {"published_negatives": len(own), "own_photo_negatives": int(own.sum())}

    def write(self, path: Path) -> None:
        """Write a row per photo. Its negatives are numbers of rows."""
        import pyarrow.parquet

        lists = {
            phase: pyarrow.LargeListArray.from_arrays(groups.offsets, groups.values)
            for phase, groups in (("select", self.select), ("refit", self.refit))
        }
        columns = {"photo": self.photo_ids.tolist(), **lists}
        table = pyarrow.table(columns, metadata={"format": str(FORMAT)})
        pyarrow.parquet.write_table(table, path, write_page_checksum=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        import pyarrow.parquet

        try:
            table = pyarrow.parquet.read_table(path, page_checksum_verification=True)
            check_format({"format": table.schema.metadata[b"format"].decode()}, FORMAT, path)
            lists = [table[phase].combine_chunks() for phase in ("select", "refit")]
        except (pyarrow.ArrowException, OSError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {brief(error)} Import the city again.") from error
        groups = (Groups(each.values.to_numpy(), each.offsets.to_numpy()) for each in lists)
        return cls(pd.Index(table["photo"].to_pandas()), *groups)


def deal(user: IntArray, photo: IntArray, is_positive: np.ndarray, photos: int) -> Groups:
    """Deal each user's negatives to their positives, as many to each as it has rows.

    The published rows are shuffled and name only the user, but they repeat a positive once for
    each of its negatives. So this gives every user and photo the weight that it has there.
    """
    users = int(user.max(initial=-1)) + 1
    positives = Groups.by(user[is_positive], photo[is_positive], users)
    negatives = Groups.by(user[~is_positive], photo[~is_positive], users)
    owner = negatives.owners
    share = negatives.positions * positives.sizes[owner] // negatives.sizes[owner]
    dealt = positives.sizes[owner] > 0
    positive = positives.values[(positives.offsets[owner] + share)[dealt]]
    return Groups.by(positive, negatives.values[dealt], photos)
