"""A dataset in memory: who took each photo, of which item, and the photo's vector."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from puelvis.core.arrays import FloatArray, Groups, IntArray
from puelvis.core.errors import InputError, log, some
from puelvis.core.hashing import digest
from puelvis.data.cities import Negatives
from puelvis.data.features import Features, as_matrix
from puelvis.data.quality import quality_table
from puelvis.data.triads import PARTS, is_placeholder, read_triads
from puelvis.io.files import StrPath, as_path
from puelvis.io.formats import as_pandas
from puelvis.io.tables import TableOptions, read_other_columns
from puelvis.io.values import parse_dates

Origin = Literal["own", "published", "synthetic"]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Photos, each with its user, its item and its vector. Get one with `load` or `from_frame`.

    Users, items and photos are dense integers here, numbered in the order of their ids. So the
    order of a table's rows has no effect on any result.
    """

    name: str
    folder: Path
    """Where the photos' paths start."""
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
    read_columns: Callable[[], pd.DataFrame] = pd.DataFrame
    """Gives the table's other columns by photo id, the first time that they are asked for."""
    read_negatives: Callable[[], Negatives] | None = None
    read_attributes: Callable[[], pd.DataFrame] = quality_table
    urls: pd.Index | None = None
    """Each photo's URL or path, where the table gives these apart from the ids."""
    given_captions: pd.Index | None = None
    read_item_names: Callable[[], pd.Series] = pd.Series

    @staticmethod
    def load(path: StrPath, **table_options: Any) -> "Dataset":
        """Open a dataset's folder, its table, a folder for each item, or a published city.

        The options are the flags for reading a table, such as `user_column` and `date_order`.
        """
        from puelvis.data.folder import load_dataset  # It imports this module.

        return load_dataset(path, TableOptions.of(table_options))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        vectors: ArrayLike,
        *,
        name: str = "frame",
        encoder: str | None = None,
        stages: Sequence[int] = (),
        folder: StrPath = ".",
        **table_options: Any,
    ) -> Self:
        """Make a dataset in memory, with the checks and the header synonyms of a file.

        Args:
            frame: A DataFrame of pandas, polars, Arrow or DuckDB. It has columns of items and
                photos, and optionally `user`, `date`, `split`, `caption` and any others.
                A named index counts as a column.
            vectors: (rows of the frame, width), as an array, a tensor or lists. They match the
                rows by position. An array is not copied, so leave it unchanged.
            name: What runs and reports call the dataset.
            encoder: The encoder that gave the vectors, so that a model can embed new photos.
            stages: The widths of a vector's parts, where it joins several layers, early ones first.
            folder: Where the photos' paths start.
            table_options: As for `load`.
        """
        frame, options = as_pandas(frame), TableOptions.of(table_options)
        folder = as_path(folder).absolute()
        table, rows = read_triads(frame, options, folder)
        return cls.build(
            table,
            as_matrix(vectors, rows, stages),
            Path("vectors"),
            name=name,
            origin="synthetic" if encoder == "synthetic" else "own",
            encoder=encoder,
            date_order=options.date_order,
            stages=tuple(map(int, stages)) if len(stages) > 1 else (),
            read_columns=partial(read_other_columns, frame.copy(deep=False), options),
            folder=folder,
        )

    @classmethod
    def build(
        cls,
        table: pd.DataFrame,
        matrix: FloatArray,
        source: Path,
        *,
        name: str,
        folder: Path = Path(),
        stages: tuple[int, ...] = (),
        **fields: Any,
    ) -> Self:
        """Index a table of user, item, photo and `row` of the matrix, which came from `source`."""
        table = table.sort_values(["photo", *table.columns.intersection(["date"])], kind="stable")
        hashes = Features(matrix, table["row"].to_numpy()).check_and_hash(table["photo"], source)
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
        has_urls = "address" in table and (table["address"] != table["photo"]).any()
        return cls(
            name=name,
            folder=folder,
            user_ids=user_ids,
            item_ids=item_ids,
            photo_ids=pd.Index(table["photo"]),
            user=user,
            item=item,
            features=Features(matrix, table["row"].to_numpy(), stages),
            hashes=hashes[~repeat],
            part=pd.Index(PARTS).get_indexer(table["split"]) if "split" in table else None,
            dates=table.get("date"),
            urls=pd.Index(table["address"]) if has_urls else None,
            given_captions=pd.Index(table["caption"]) if "caption" in table else None,
            **fields,
        )

    def subset(self, photo_mask: ArrayLike) -> Self:
        """Return the dataset of the photos marked True, as if its table held no others.

        The mask follows `photo_ids`, `triads()` and `columns`, not the rows of the table.
        """
        mask = np.asarray(photo_mask)
        if mask.dtype != bool or mask.shape != (len(self),) or not mask.any():
            raise InputError(
                f"A subset of {self.name} needs True or False for each of its {len(self):,} "
                "photos, in the order of `photo_ids`, and at least one True."
            )
        users, user = np.unique(self.user[mask], return_inverse=True)
        items, item = np.unique(self.item[mask], return_inverse=True)
        return replace(
            self,
            user_ids=self.user_ids[users],
            item_ids=self.item_ids[items],
            photo_ids=self.photo_ids[mask],
            user=user,
            item=item,
            features=self.features.of(mask),
            hashes=self.hashes[mask],
            part=None if self.part is None else self.part[mask],
            dates=None if self.dates is None else self.dates[mask],
            urls=None if self.urls is None else self.urls[mask],
            given_captions=None if self.given_captions is None else self.given_captions[mask],
        )

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        users = f"{len(self.user_ids):,}" if self.has_users else "no"
        return (
            f"<Dataset {self.label!r}: {users} users, {len(self.item_ids):,} items, "
            f"{len(self):,} photos, vectors of {self.features.width:,}>"
        )

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{self.triads(slice(5)).to_html()}"

    @cached_property
    def all_rows(self) -> pd.DataFrame:
        """The other columns of every row of the table, indexed by the number of the row's photo."""
        table = self.read_columns()
        photo = self.photo_ids.get_indexer(table.index)
        return table.set_axis(photo)[photo >= 0]

    @cached_property
    def columns(self) -> pd.DataFrame:
        """The table's other columns, as text under their own headers. Row n is photo n's first."""
        is_repeat = self.all_rows.index.duplicated()
        first, repeats = self.all_rows[~is_repeat], self.all_rows[is_repeat]
        differs = (repeats.to_numpy() != first.loc[repeats.index].to_numpy()).any(axis=1)
        if differs.any():
            log.warning(
                f"{self.name}: the rows of some repeated photos differ in their other columns "
                f"({some(self.photo_ids[repeats.index[differs]])}). The first row of each counts."
            )
        return first.reindex(pd.RangeIndex(len(self)), fill_value="")

    @property
    def addresses(self) -> pd.Index:
        """Where each photo's picture is: a URL, or a path from `folder`. As a rule, its id."""
        return self.photo_ids if self.urls is None else self.urls

    @property
    def has_users(self) -> bool:
        """If not, each photo counts as by another person, and `user_ids` are only placeholders."""
        return not is_placeholder(self.user_ids[0])

    @property
    def captions(self) -> pd.Index:
        """Each photo's caption; "" where it has none."""
        if self.given_captions is None:
            return pd.Index([""], dtype="str").repeat(len(self))
        return self.given_captions

    @cached_property
    def item_names(self) -> pd.Series:
        """The names in items.csv, indexed by item id. An item without a name is absent."""
        listed = self.read_item_names().astype("str")
        names = listed[self.item_ids.get_indexer(listed.index) >= 0]
        if len(listed) and not len(names):
            log.warning(f"{self.name}: items.csv names none of its items ({some(self.item_ids)}).")
        return names

    @cached_property
    def attributes(self) -> pd.DataFrame:
        """What `embed` measured, indexed by photo id. A photo that it did not see is absent."""
        measured = self.read_attributes()
        return measured[self.photo_ids.get_indexer(measured.index) >= 0]

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        """Each photo's date in UTC; NaT where it has none."""
        if self.dates is None:
            raise InputError(f"{self.name} has no date column. Add one, or give --date-column.")
        dates = parse_dates(self.dates.sort_index(), self.date_order, f"The table of {self.name}")
        return dates[self.dates.index].to_numpy()

    @cached_property
    def negatives(self) -> Negatives | None:
        """The negatives that a city's authors drew for its published split, if it has them."""
        if self.read_negatives is None or self.part is None:
            return None
        negatives = self.read_negatives().of(self.photo_ids, self.part)
        return negatives if len(negatives.refit.values) else None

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
        """Return the outside ids of some photos. The user is "" if the dataset has none."""
        users = self.user_ids[self.user[photos]] if self.has_users else ""
        items = self.item_ids[self.item[photos]]
        return pd.DataFrame({"user": users, "item": items, "photo": self.photo_ids[photos]})
