"""Reads a user's table, from a file or a DataFrame, and keeps every value as text."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, some
from puelvis.io.cells import Row
from puelvis.io.headers import Wanted
from puelvis.io.ids import IDS, as_text, checked_ids, column_as_text, photo_ids
from puelvis.io.options import TableOptions
from puelvis.io.text import COMPRESSIONS

PARQUET = (".parquet", ".parquet.gzip", ".snappy.parquet")
SUFFIXES = (
    *PARQUET,
    ".xlsx",
    *(text + packed for text in (".csv", ".tsv") for packed in ("", *COMPRESSIONS)),
)
FRAME = "the frame"
"""What messages call a table that is no file."""


def find_table(folder: Path, stem: str) -> Path | None:
    """Return the folder's table of that name, in whichever format it is."""
    names = {stem + suffix for suffix in SUFFIXES}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    # A packed copy beside a table is its backup, or the download that it came from.
    found = [path for path in found if not path.name.lower().endswith(COMPRESSIONS)] or found
    if len(found) > 1:
        raise InputError(f"{folder} holds {some(path.name for path in found)}. Keep only one.")
    return found[0] if found else None


def read_table(
    source: Path | pd.DataFrame,
    required: Sequence[str],
    optional: Sequence[str],
    table_options: TableOptions,
) -> pd.DataFrame:
    """Return the wanted columns as text, one row per data row, indexed by line or row number."""
    wanted = Wanted(required, optional, table_options)
    if isinstance(source, pd.DataFrame):
        frame = _numbered(source)
        places = wanted.places(list(frame.columns), FRAME)
        table = _as_text(frame.iloc[:, list(places.values())], list(places), FRAME)
    elif _is_parquet(source):
        table = _read_parquet(source, wanted)
    else:
        (line, header), rows = wanted.find_header(source)
        places = wanted.places(header, f"{source}, line {line}")
        lines, cells = _collect(source, header, rows, list(places.values()))
        table = _as_text(pd.DataFrame(cells, lines, dtype="str"), list(places), source)
    for name in table.columns.intersection(IDS):
        table[name] = checked_ids(table[name], name_of(source))
    if "photo" in table:
        table["photo"] = photo_ids(table["photo"])
    return table


def read_other_columns(source: Path | pd.DataFrame, table_options: TableOptions) -> pd.DataFrame:
    """Return every column but the three ids, as text under its own header, indexed by photo."""
    wanted = Wanted(IDS, [], table_options)
    spell: Callable[[str], str]
    if isinstance(source, pd.DataFrame) or _is_parquet(source):
        frame = _numbered(source) if isinstance(source, pd.DataFrame) else _whole_parquet(source)
        header, values, spell = list(frame.columns), frame.to_numpy(object), _cell_as_text
    else:
        (_, header), rows = wanted.find_header(source)
        values, spell = _collect(source, header, rows, range(len(header)))[1], str.strip
    places = wanted.places(header, name_of(source))
    others = [n for n, cell in enumerate(header) if cell.strip() and n not in places.values()]
    # One block of objects: a typed array for each of 20,000 columns would take many seconds.
    texts = np.frompyfunc(spell, 1, 1)(values[:, [places["photo"], *others]])
    photos = photo_ids(checked_ids(pd.Series(texts[:, 0], dtype="str"), name_of(source)))
    names = pd.Series([header[n].strip() for n in others], dtype="str")
    twin = names.groupby(names).cumcount()  # A second `likes` is `likes.1`, as in pandas.
    names = names.mask(twin > 0, names + "." + twin.astype("str"))
    return pd.DataFrame(texts[:, 1:], photos, pd.Index(names), object)


def name_of(source: Path | pd.DataFrame) -> str:
    return FRAME if isinstance(source, pd.DataFrame) else str(source)


def _cell_as_text(value: object) -> str:
    return "" if isinstance(value, np.ndarray | list) else as_text(value).strip()


def _is_parquet(path: Path) -> bool:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    is_parquet = path.name.lower().endswith(PARQUET)
    if path.is_dir() and not is_parquet:
        raise InputError(f"{path} is a folder. Name the table's file.")
    return is_parquet


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a frame text headers and rows counted from 0. A named index becomes a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    header = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    return frame.set_axis(header, axis="columns").set_axis(pd.RangeIndex(len(frame), name="row"))


def _as_text(frame: pd.DataFrame, names: list[str], source: object) -> pd.DataFrame:
    try:
        return pd.DataFrame(
            {name: column_as_text(frame.iloc[:, n]) for n, name in enumerate(names)}
        )
    except UnicodeEncodeError as error:
        raise InputError(f"{source}: {error.object[:60]!a} is not Unicode text.") from error


def _whole_parquet(path: Path) -> pd.DataFrame:
    from puelvis.io.parquet import ParquetTable

    parquet = ParquetTable(path)
    return parquet.read(parquet.header)


def _read_parquet(path: Path, wanted: Wanted) -> pd.DataFrame:
    from puelvis.io.parquet import ParquetTable

    parquet = ParquetTable(path)
    places = wanted.places(parquet.header, path)
    table = _as_text(parquet.read([parquet.header[n] for n in places.values()]), [*places], path)
    if len(blank := table.index[(table == "").all(axis="columns")]):
        # As in a text file, a row with nothing in any column is no data row.
        rest = parquet.read(parquet.header).loc[blank].map(_cell_as_text)
        table = table.drop(blank[(rest == "").all(axis="columns")])
    return table


def _collect(
    path: Path, header: list[str], rows: Iterator[Row], places: Sequence[int]
) -> tuple[pd.Index, np.ndarray]:
    """Return the line of each data row, and its cells at those places: (rows, places)."""
    lines: list[int] = []
    kept: list[str] = []
    width, take = len(header), itemgetter(*places)
    # An export may end every line with a delimiter, which makes no column.
    used = max(n for n, cell in enumerate(header) if cell.strip()) + 1
    is_text = path.suffix.lower() != ".xlsx"
    for line, cells in rows:
        if cells == header or not (text := "".join(cells).strip()):
            continue
        if not lines and not text.strip("-+: "):  # A rule under the header.
            continue
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and is_text and "".join(cells[used:]).strip():
            raise InputError(
                f"{path}, line {line}: {len(cells)} values under {used} headers. Put quotes "
                "around a value that holds the delimiter."
            )
        lines.append(line)
        kept.extend(take(cells))
    return pd.Index(lines, int, name="line"), np.array(kept, object).reshape(-1, len(places))
