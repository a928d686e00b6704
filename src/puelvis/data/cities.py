"""The paper's six cities (arXiv 2407.06740v1): their counts, folders and published negatives."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.parquet

from puelvis.core.arrays import Groups, IntArray
from puelvis.core.errors import as_input_error
from puelvis.io.files import check_format

FEATURE_WIDTH = 1536
ENCODER = "inception_resnet_v2.tf_in1k"
SEARCH_CITY = "barcelona"
WHERE_TO_GET = (
    "The prepared cities, with the paper's vectors and split, are at "
    "https://www.aic.uniovi.es/downloadables/ELVis/: unzip each under data/. The raw reviews, "
    "which need `puelvis import` and `puelvis embed`, are at https://zenodo.org/record/5644892."
)
PREPARED = "data_10+10"
"""The folder of a prepared city's pickles."""


class Counts(NamedTuple):
    users: int
    items: int
    photos: int
    test_users: int
    test_photos: int


CITIES = {
    "gijon": Counts(5_139, 598, 18_679, 1_023, 2_377),
    "barcelona": Counts(33_537, 5_881, 150_416, 8_697, 19_742),
    "madrid": Counts(43_628, 6_810, 203_905, 11_874, 27_142),
    "newyork": Counts(61_019, 7_588, 231_141, 16_842, 34_826),
    "paris": Counts(61_391, 11_982, 251_636, 15_242, 32_048),
    "london": Counts(134_816, 13_888, 479_798, 30_393, 63_442),
}


def city_name(folder: Path) -> str:
    """Name a city after its folder, or the one above where that is part of the layout."""
    folder = Path(os.path.normpath(folder.absolute()))  # A link keeps its own name.
    while folder.name in (PREPARED, "IMGMODEL"):
        folder = folder.parent
    name = folder.name.removeprefix("tripadimgrest_elvis_").removeprefix("tripadimgrest_raw_")
    return "newyork" if name == "newyorkcity" else name


def prepared_folders(folder: Path) -> list[Path]:
    """Return the folders of pickles in, or just below, a city's folder."""
    if folder.resolve().name == PREPARED:
        return [folder]
    patterns = (PREPARED, f"*/{PREPARED}", f"*/IMGMODEL/{PREPARED}")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def raw_files(source: Path) -> list[Path]:
    """Return the pickles of reviews in, or just below, a city's folder."""
    if source.is_file():
        return [source] if source.suffix == ".pkl" else []
    pickles = sorted([*source.glob("*.pkl"), *source.glob("*/*.pkl")])
    reviews = [path for path in pickles if path.stem == "reviews"]
    cities = {*CITIES, "newyorkcity"}
    return reviews or [path for path in pickles if path.stem in {*cities, city_name(path.parent)}]


NEGATIVES = "published-negatives.parquet"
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
        lists = {
            phase: pyarrow.LargeListArray.from_arrays(groups.offsets, groups.values)
            for phase, groups in (("select", self.select), ("refit", self.refit))
        }
        columns = {"photo": self.photo_ids.tolist(), **lists}
        table = pyarrow.table(columns, metadata={"format": str(FORMAT)})
        pyarrow.parquet.write_table(table, path, write_page_checksum=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        errors = pyarrow.ArrowException, OSError, KeyError, TypeError
        with as_input_error(errors, f"{path} is damaged", "Import the city again."):
            table = pyarrow.parquet.read_table(path, page_checksum_verification=True)
            check_format({"format": table.schema.metadata[b"format"].decode()}, FORMAT, path)
            lists = [table[phase].combine_chunks() for phase in ("select", "refit")]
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
