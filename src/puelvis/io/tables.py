"""Reads a user's table, from a file or a DataFrame, and keeps every value as text."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.errors import InputError, some
from puelvis.io.formats import JSON, SUFFIXES, RawTable, open_table
from puelvis.io.headers import Wanted
from puelvis.io.ids import IDS, as_text, clean_ids, column_as_text, photo_ids
from puelvis.io.options import TableOptions
from puelvis.io.text import COMPRESSIONS
from puelvis.io.values import DECIMAL, UNSURE, numbers

Table: TypeAlias = Path | Any
"""A file, or a DataFrame of any library."""

_NULL = "\\N"
"""How MySQL, Hive and PostgreSQL's text format write that a cell has no value."""
_BLOCKS_TO_JOIN = 10


def find_table(folder: Path, stem: str) -> Path | None:
    """Return the folder's table of that name, in whichever format it is."""
    names = {stem + suffix for suffix in SUFFIXES}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    # A packed or JSON copy beside a table is its backup, or the download that it came from.
    for copies in (JSON, COMPRESSIONS):
        found = [path for path in found if not path.name.lower().endswith(copies)] or found
    if len(found) > 1:
        raise InputError(f"{folder} holds {some(path.name for path in found)}. Keep only one.")
    return found[0] if found else None


def read_table(
    source: Table,
    required: Sequence[str],
    optional: Sequence[str],
    table_options: TableOptions,
    *,
    one_of: Sequence[Sequence[str]] = (),
    synonyms: Mapping[str, Sequence[str]] | None = None,
    numeric: Sequence[str] = (),
    compact: bool = False,
) -> pd.DataFrame:
    """Return the wanted columns that the table has, as text, indexed by line or row number.

    Args:
        source: A file or a DataFrame.
        required: The columns that it must have.
        optional: Those that it may have.
        table_options: The user's flags.
        one_of: Sets of columns, of which it must have at least one in full.
        synonyms: The words that may head some columns, in place of the usual ones.
        numeric: The columns to return as floats, with NaN for a blank.
        compact: Return text as categoricals, for millions of rows.

    A column `time` is never a categorical, and is datetimes in UTC if the source has it so.
    """
    wanted, name = Wanted(required, optional, table_options, one_of, synonyms), name_of(source)
    raw = open_table(source, wanted, table_options.encoding)
    places = wanted.places(raw.header, name)
    blocks = (
        _clean_block(block, list(places), numeric, name) for block in raw.blocks([*places.values()])
    )
    table = _join_as_categoricals(blocks) if compact else pd.concat(blocks)
    table.attrs = _decimal_mark(raw, table_options)
    for column in table.columns.intersection(numeric):
        table[column] = numbers(table[column], name)
    return table


def read_other_columns(source: Table, table_options: TableOptions) -> pd.DataFrame:
    """Return every column but the ids, as text under its own header, indexed by photo."""
    wanted, name = Wanted(["item", "photo"], ["user"], table_options), name_of(source)
    raw = open_table(source, wanted, table_options.encoding)
    places = wanted.places(raw.header, name)
    others = [n for n, cell in enumerate(raw.header) if cell.strip() and n not in places.values()]
    # One block of objects: a typed array for each of 20,000 columns would take many seconds.
    cells = np.concatenate([b.to_numpy(object) for b in raw.blocks([places["photo"], *others])])
    texts = np.frompyfunc(_cell_as_text, 1, 1)(cells)
    texts[texts == _NULL] = ""
    photos = photo_ids(clean_ids(pd.Series(texts[:, 0], dtype="str"), name))
    names = pd.Series([raw.header[n].strip() for n in others], dtype="str")
    twin = names.groupby(names).cumcount()  # A second `likes` is `likes.1`, as in pandas.
    names = names.mask(twin > 0, names + "." + twin.astype("str"))
    table = pd.DataFrame(texts[:, 1:], photos, pd.Index(names), object)
    table.attrs = _decimal_mark(raw, table_options)
    return table


def name_of(source: Table) -> str:
    """Return what messages call a table."""
    return str(source) if isinstance(source, Path) else "the frame"


def _clean_block(
    block: pd.DataFrame, names: list[str], numeric: Sequence[str], source: str
) -> pd.DataFrame:
    """Name the columns and spell them as text, but for numbers and times wanted as such."""
    columns = {}
    for name, (_, column) in zip(names, block.items(), strict=True):
        if name == "time" and column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        elif not (name in numeric and column.dtype.kind in "biuf"):
            try:
                column = column_as_text(column)
            except UnicodeEncodeError as error:
                raise InputError(f"{source}: {error.object[:60]!a} is not Unicode text.") from error
            column = column.mask(is_null, "") if (is_null := column == _NULL).any() else column
        if name in (*IDS, "winner", "loser"):
            column = clean_ids(column.rename(name), source)
        columns[name] = photo_ids(column) if name in ("photo", "winner", "loser", "url") else column
    return pd.DataFrame(columns, copy=False)


def _cell_as_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if isinstance(value, np.ndarray | list | dict) else as_text(value).strip()


def _decimal_mark(raw: RawTable, table_options: TableOptions) -> dict[Any, str]:
    mark = table_options.decimal or (UNSURE if raw.delimiter != "," else None)
    return {DECIMAL: mark} if mark else {}


def _join_as_categoricals(blocks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Join the blocks, and hold each distinct text only once meanwhile."""

    def join(tables: list[pyarrow.Table]) -> pyarrow.Table:
        return pyarrow.concat_tables(tables).unify_dictionaries().combine_chunks()

    coded: list[pyarrow.Table] = []
    others = []
    for block in blocks:
        texts = block.select_dtypes("str").drop(columns="time", errors="ignore")
        others.append(block.drop(columns=texts.columns))
        coded.append(pyarrow.table({n: pyarrow.array(texts[n]).dictionary_encode() for n in texts}))
        if len(coded) > _BLOCKS_TO_JOIN:
            coded = [join(coded)]
    joined = join(coded)
    pyarrow.default_memory_pool().release_unused()  # NumPy and pandas cannot use what it keeps.
    return pd.concat(others).assign(**{n: joined[n].to_pandas().array for n in joined.column_names})
