"""Reads a Parquet table, whether it is one file or a folder of parts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.dataset

from puelvis.core.errors import InputError, brief
from puelvis.io.frames import from_arrow


class ParquetTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._damage_named():
            self._parts = pyarrow.dataset.dataset(path)
            if path.is_dir():
                self._parts = _in_order(self._parts.files, path)
        self.header = [field.name for field in self._parts.schema if not field.type.num_fields]
        """The columns of single values."""
        self.nested = [field.name for field in self._parts.schema if field.type.num_fields]
        """The columns of lists, such as vectors, which are read only if asked for by name."""

    def read(self, columns: list[str]) -> pd.DataFrame:
        """Return some columns, with rows numbered from 1."""
        with self._damage_named():
            return _numbered(self._parts.to_table(columns), 0)

    def blocks(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Yield the same a part at a time. The first part has no rows."""
        with self._damage_named():
            yield _numbered(self._parts.schema.empty_table().select(columns), done := 0)
            # One scan of the whole would read far ahead of its reader.
            for part in self._parts.get_fragments():
                for rows in part.split_by_row_group(schema=self._parts.schema):
                    table = rows.to_table(self._parts.schema, columns)
                    yield _numbered(table, done)
                    done += len(table)

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{self.path} is not a whole Parquet table: {brief(error)} Save it again."
            ) from error


def _numbered(table: pyarrow.Table, before: int) -> pd.DataFrame:
    rows = pd.RangeIndex(before + 1, before + len(table) + 1, name="row")
    return from_arrow(table).set_axis(rows)


def _in_order(files: list[str], folder: Path) -> pyarrow.dataset.Dataset:
    """Put part 2 before part 10, and keep the 007 of a folder user=007 as text."""
    if not files:
        raise InputError(f"{folder} is empty.")
    files.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    levels = Path(files[0]).relative_to(folder).parent.parts
    keys = pyarrow.schema((name.split("=")[0], "string") for name in levels if "=" in name)
    return pyarrow.dataset.dataset(
        files,
        partitioning=pyarrow.dataset.partitioning(keys, flavor="hive"),
        partition_base_dir=folder.as_posix(),
    )
