"""The editors' choices between two photos, in a table that `puelvis learn` takes as it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet
from filelock import FileLock

from puelvis.core.errors import InputError, brief
from puelvis.io.files import as_file_name, as_path, atomic, check_format, home
from puelvis.site.edits.sources import is_registered, name_of
from puelvis.site.model.record import Record, keys_of

FORMAT = 1
_KEY = "puelvis.choices"
_SCHEMA = pyarrow.schema(
    {
        "winner": pyarrow.string(),
        "loser": pyarrow.string(),
        "agreed": pyarrow.bool_(),
        "time": pyarrow.timestamp("ms", "UTC"),
        "id": pyarrow.string(),
    },
    metadata={_KEY: str(FORMAT)},
)
Row = dict[str, Any]


def default_path(model: str) -> Path:
    """All versions of a registered name share their choices."""
    if not is_registered(model):
        return as_path(model) / "choices.parquet"
    return home(create=False) / "choices" / f"{as_file_name(name_of(model))}.parquet"


class Choices:
    """People choose slowly, so each choice rewrites the file, which is then always whole."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".parquet":
            raise InputError(f"--choices {path}: end the file's name in .parquet.")
        self.path = path.absolute()

    def read(self) -> list[Row]:
        if not self.path.exists():
            return []
        try:
            # From memory, since another worker may replace the file between two reads of it.
            table = pyarrow.parquet.read_table(pyarrow.BufferReader(self.path.read_bytes()))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"Cannot read the choices in {self.path}: {brief(error)}") from error
        version = (table.schema.metadata or {}).get(_KEY.encode())
        check_format({"format": (version or b"1").decode(errors="replace")}, FORMAT, self.path)
        if not version or table.column_names != _SCHEMA.names:
            raise InputError(
                f"{self.path} was not written by this page, so it stays as it is. Start the "
                "server with --choices and another file."
            )
        return table.to_pylist()

    def add(self, choice: str, winner: str, loser: str, *, agreed: bool) -> list[Row]:
        """A choice that is sent again under its id replaces itself. Return all choices."""
        with self._edit(lambda row: row["id"] == choice) as rows:
            values = winner, loser, agreed, datetime.now(UTC), choice
            rows.append(dict(zip(_SCHEMA.names, values, strict=True)))
        return rows

    def remove(self, choice: str) -> list[Row]:
        with self._edit(lambda row: row["id"] == choice) as rows:
            return rows

    def forget(self, record: Record) -> int:
        """Remove the choices that name a forgotten user's photo. Return how many there were.

        Nobody knows any longer whose a photo was that was taken down, so its choices go too.
        """
        if not len(record.forgotten) or not (rows := self.read()):
            return 0
        photos = pd.Series([row[side] for row in rows for side in ("winner", "loser")], dtype="str")
        authors = record.held("erased")["name"].astype("uint64")
        is_theirs = pd.Index(keys_of(photos)).isin(authors.index[authors.isin(record.forgotten)])
        if not (gone := set(photos[is_theirs | record.takes_down(photos.to_frame("photo"))])):
            return 0
        with self._edit(lambda row: row["winner"] in gone or row["loser"] in gone) as kept:
            return len(rows) - len(kept)

    @contextmanager
    def _edit(self, is_removed: Callable[[Row], bool]) -> Iterator[list[Row]]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                yield (rows := [row for row in self.read() if not is_removed(row)])
                with atomic(self.path) as scratch:
                    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, _SCHEMA), scratch)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {brief(error)} Give the server other --choices."
            ) from error
