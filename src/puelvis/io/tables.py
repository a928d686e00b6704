"""Reads a user's table, from a file or a DataFrame, and keeps every value as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.arrays import spans
from puelvis.core.errors import InputError, some
from puelvis.io.cells import COMMAS, Row
from puelvis.io.frames import as_pandas
from puelvis.io.headers import Wanted
from puelvis.io.ids import IDS, as_text, checked_ids, column_as_text, photo_ids
from puelvis.io.json_tables import read_json_table
from puelvis.io.options import TableOptions
from puelvis.io.text import COMPRESSIONS
from puelvis.io.values import DECIMAL, UNSURE, numbers

Table: TypeAlias = Path | Any
"""A file, or a DataFrame of any library."""

PARQUET = (".parquet", ".parquet.gzip", ".snappy.parquet")
_PACKED = ("", *COMPRESSIONS)
JSON = tuple(kind + packed for kind in (".jsonl", ".ndjson", ".json") for packed in _PACKED)
SUFFIXES = (*PARQUET, ".xlsx", *(k + packed for k in (".csv", ".tsv") for packed in _PACKED), *JSON)

_NULL = "\\N"
"""How MySQL, Hive and PostgreSQL's text format write that a cell has no value."""
_DECORATION = re.compile(r"[-+=: ]*---[-+=: ]*|\(\d+ rows?( affected)?\)|\d+ rows? in set.*|\\\.")
"""The rules and the last line that a database's client prints around a table."""
_CELLS_AT_ONCE = 500_000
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
        numeric: The columns to return as floats, with NaN for a blank.
        compact: Return text as categoricals, and never hold all of it: for millions of rows.

    A column `time` is never a categorical, and is datetimes in UTC if the source has it so.
    """
    wanted, name = Wanted(required, optional, table_options, one_of), name_of(source)
    mark: str | None = table_options.decimal
    if _is_parquet(source):
        blocks = _parquet_blocks(source, wanted, numeric)
    elif (frame := _as_frame(source, table_options)) is not None:
        places = wanted.places(list(frame.columns), name)
        blocks = (
            _as_text(frame.iloc[span, list(places.values())], list(places), name, numeric)
            for span in spans(max(len(frame), 1), _CELLS_AT_ONCE)
        )
    else:
        (line, header), rows, way = wanted.find_header(source)
        places, mark = wanted.places(header, f"{source}, line {line}"), mark or _mark(way)
        blocks = (
            _as_text(pd.DataFrame(cells, lines, dtype="str"), list(places), name)
            for lines, cells in _blocks(source, header, rows, list(places.values()))
        )
    checked = (_with_checked_ids(block, name) for block in blocks)
    table = _compacted(checked) if compact else pd.concat(checked)
    table.attrs = {DECIMAL: mark} if mark else {}
    for column in table.columns.intersection(numeric):
        table[column] = numbers(table[column], name)
    return table


def read_other_columns(source: Table, table_options: TableOptions) -> pd.DataFrame:
    """Return every column but the three ids, as text under its own header, indexed by photo."""
    wanted = Wanted(IDS, [], table_options)
    mark: str | None = table_options.decimal
    spell: Callable[[str], str]
    frame = _whole_parquet(source) if _is_parquet(source) else _as_frame(source, table_options)
    if frame is not None:
        header, values, spell = list(frame.columns), frame.to_numpy(object), _cell_as_text
    else:
        (_, header), rows, way = wanted.find_header(source)
        blocks = _blocks(source, header, rows, range(len(header)))
        values, spell = np.concatenate([cells for _, cells in blocks]), str.strip
        mark = mark or _mark(way)
    places = wanted.places(header, name_of(source))
    others = [n for n, cell in enumerate(header) if cell.strip() and n not in places.values()]
    # One block of objects: a typed array for each of 20,000 columns would take many seconds.
    texts = np.frompyfunc(spell, 1, 1)(values[:, [places["photo"], *others]])
    texts[texts == _NULL] = ""
    photos = photo_ids(checked_ids(pd.Series(texts[:, 0], dtype="str"), name_of(source)))
    names = pd.Series([header[n].strip() for n in others], dtype="str")
    twin = names.groupby(names).cumcount()  # A second `likes` is `likes.1`, as in pandas.
    names = names.mask(twin > 0, names + "." + twin.astype("str"))
    table = pd.DataFrame(texts[:, 1:], photos, pd.Index(names), object)
    table.attrs = {DECIMAL: mark} if mark else {}
    return table


def name_of(source: Table) -> str:
    """Return what messages call a table."""
    return str(source) if isinstance(source, Path) else "the frame"


def _with_checked_ids(table: pd.DataFrame, source: str) -> pd.DataFrame:
    for column in table.columns.intersection([*IDS, "winner", "loser"]):
        table[column] = checked_ids(table[column], source)
    for column in table.columns.intersection(["photo", "winner", "loser", "url"]):
        table[column] = photo_ids(table[column])
    return table


def _compacted(blocks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Join the blocks, and hold each distinct text once."""
    coded: list[pyarrow.Table] = []
    others = []
    for block in blocks:
        texts = block.select_dtypes("str").drop(columns="time", errors="ignore")
        others.append(block.drop(columns=texts.columns))
        coded.append(pyarrow.table({n: pyarrow.array(texts[n]).dictionary_encode() for n in texts}))
        if len(coded) > _BLOCKS_TO_JOIN:
            coded = [_joined(coded)]
    joined = _joined(coded)
    pyarrow.default_memory_pool().release_unused()  # NumPy and pandas cannot use what it keeps.
    return pd.concat(others).assign(**{n: joined[n].to_pandas().array for n in joined.column_names})


def _joined(tables: list[pyarrow.Table]) -> pyarrow.Table:
    return pyarrow.concat_tables(tables).unify_dictionaries().combine_chunks()


def _mark(reading: str) -> str | None:
    return UNSURE if reading.startswith("delimiter") and reading != COMMAS else None


def _cell_as_text(value: object) -> str:
    return "" if isinstance(value, np.ndarray | list) else as_text(value).strip()


def _is_parquet(source: Table) -> bool:
    if not isinstance(source, Path):
        return False
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    is_parquet = source.name.lower().endswith(PARQUET)
    if source.is_dir() and not is_parquet:
        raise InputError(f"{source} is a folder. Name the table's file.")
    return is_parquet


def _as_frame(source: Table, table_options: TableOptions) -> pd.DataFrame | None:
    """Return a DataFrame or a JSON file as a frame; None for rows of cells under a header."""
    if not isinstance(source, Path):
        return _numbered(as_pandas(source))
    if source.name.lower().endswith(JSON):
        return read_json_table(source, table_options.encoding)
    return None


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a frame text headers and rows counted from 0. A named index becomes a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    header = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    return frame.set_axis(header, axis="columns").set_axis(pd.RangeIndex(len(frame), name="row"))


def _as_text(
    frame: pd.DataFrame, names: list[str], source: object, numeric: Sequence[str] = ()
) -> pd.DataFrame:
    """Name the columns and spell them as text, but for numbers and times wanted as such."""
    columns = {}
    for name, (_, column) in zip(names, frame.items(), strict=True):
        if name == "time" and column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        elif not (name in numeric and column.dtype.kind in "biuf"):
            try:
                column = column_as_text(column)
            except UnicodeEncodeError as error:
                raise InputError(f"{source}: {error.object[:60]!a} is not Unicode text.") from error
            column = column.mask(is_null, "") if (is_null := column == _NULL).any() else column
        columns[name] = column
    return pd.DataFrame(columns, copy=False)


def _whole_parquet(path: Path) -> pd.DataFrame:
    from puelvis.io.parquet import ParquetTable

    parquet = ParquetTable(path)
    return parquet.read(parquet.header)


def _parquet_blocks(path: Path, wanted: Wanted, numeric: Sequence[str]) -> Iterator[pd.DataFrame]:
    from puelvis.io.parquet import ParquetTable

    parquet = ParquetTable(path)
    header = parquet.header + wanted.named(parquet.nested)
    places, whole = wanted.places(header, path), cache(lambda: parquet.read(parquet.header))
    for block in parquet.blocks([header[n] for n in places.values()]):
        table = _as_text(block, list(places), path, numeric)
        if len(blank := table.index[(table.isna() | (table == "")).all(axis="columns")]):
            # As in a text file, a row with nothing in any column is no data row.
            rest = whole().loc[blank].astype(object).map(_cell_as_text)
            table = table.drop(blank[(rest == "").all(axis="columns")])
        yield table


def _blocks(
    path: Path, header: list[str], rows: Iterator[Row], places: Sequence[int]
) -> Iterator[tuple[pd.Index, np.ndarray]]:
    """Yield the lines of some data rows, and their cells at those places: (rows, places)."""
    lines: list[int] = []
    kept: list[str] = []

    def block() -> tuple[pd.Index, np.ndarray]:
        return pd.Index(lines, int, name="line"), np.array(kept, object).reshape(-1, len(places))

    take = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
    # An export may end every line with a delimiter, which makes no column.
    width, used = len(header), max(n for n, cell in enumerate(header) if cell.strip()) + 1
    is_text, is_first = path.suffix.lower() != ".xlsx", True
    for line, cells in rows:
        if cells == header or not (text := "".join(cells).strip()):
            continue
        if is_first and not text.strip("-+: "):  # A rule under the header.
            continue
        if len(cells) < width:
            if _DECORATION.fullmatch(text):
                continue
            cells += [""] * (width - len(cells))
        elif len(cells) > width and is_text and "".join(cells[used:]).strip():
            raise InputError(
                f"{path}, line {line}: {len(cells)} values under {used} headers. Put quotes "
                "around a value that holds the delimiter."
            )
        if len(kept) >= _CELLS_AT_ONCE:
            yield block()
            lines, kept = [], []
        is_first = False
        lines.append(line)
        kept.extend(take(cells))
    yield block()
