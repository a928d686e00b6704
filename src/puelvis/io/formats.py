"""Opens a table in any format: delimited text, a workbook, JSON, Parquet or a DataFrame."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.arrays import spans
from puelvis.core.errors import InputError, as_input_error, brief
from puelvis.io.files import COMPRESSIONS, check_unpacked, read_text
from puelvis.io.ids import as_text

PARQUET = (".parquet", ".parquet.gzip", ".snappy.parquet")
_PACKED = ("", *COMPRESSIONS)
JSON = tuple(kind + packed for kind in (".jsonl", ".ndjson", ".json") for packed in _PACKED)
SUFFIXES = (*PARQUET, ".xlsx", *(k + packed for k in (".csv", ".tsv") for packed in _PACKED), *JSON)

_CELLS_AT_ONCE = 500_000
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CELLS = 100, 100_000
_DECORATION = re.compile(r"[-+=: ]*|\(\d+ rows?( affected)?\)|\d+ rows? in set.*|\\\.|```")
"""An empty row, or a rule or last line that a database's client prints around a table."""
_VECTORS = re.compile(r"list<\w+: (halffloat|float|double|list|fixed_size_list)")
_ESCAPED_QUOTE = re.compile(r'(?:^|[,;\t|])"[^"]*\\"[^",;\t|\n]')
# Left to itself, Arrow would turn whole numbers with a blank into floats, which lose digits.
_WHOLE_NUMBERS = {
    pyarrow.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
    for name in (f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))
}


CountMissing = Callable[[list[str]], int]
"""Says how many of the needed columns a row of cells fails to name."""


class RawTable(NamedTuple):
    header: list[str]
    blocks: Callable[[list[int]], Iterator[pd.DataFrame]]
    """Yields the columns at those places, some rows at a time, indexed by line or row."""
    delimiter: str = ","


def open_table(source: Any, count_missing: CountMissing, encoding: str | None) -> RawTable:
    if not isinstance(source, Path):
        return _open_frame(as_pandas(source), first_row=0)
    name = source.name.lower()
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if name.endswith(PARQUET):
        return _open_parquet(source)
    if source.is_dir():
        raise InputError(f"{source} is a folder. Name the table's file.")
    if name.endswith(".xlsx"):
        return _open_workbook(source, count_missing)
    if not (text := read_text(source, encoding)) or text.isspace():
        raise InputError(f"{source} is empty.")
    return (
        _open_json(source, text) if name.endswith(JSON) else _open_text(source, text, count_missing)
    )


def is_frame(value: object) -> bool:
    import narwhals as nw

    wrapped = nw.from_native(value, pass_through=True)
    is_batches = isinstance(value, pyarrow.RecordBatch | pyarrow.RecordBatchReader)
    return is_batches or isinstance(wrapped, nw.DataFrame | nw.LazyFrame)


def as_pandas(frame: Any) -> pd.DataFrame:
    """Return a frame of any library as one of pandas. A lazy one is computed."""
    if isinstance(frame, pd.DataFrame):
        return frame
    import narwhals as nw

    if not is_frame(frame):
        raise InputError(
            f"The table is a {type(frame).__name__}. Give a DataFrame of pandas, polars, Arrow or "
            "DuckDB, or open a dataset's file with Dataset.load."
        )
    if isinstance(frame, pyarrow.RecordBatch | pyarrow.RecordBatchReader):
        return _from_arrow(pyarrow.table(frame))
    table = nw.from_native(frame)
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    # Of polars' Python objects, such as UUIDs, Arrow would get only the addresses in memory.
    objects = {
        name: table[name].to_list() for name, kind in table.schema.items() if kind == nw.Object
    }
    return _from_arrow(table.drop(*objects).to_arrow()).assign(**objects)[table.columns]


def _from_arrow(table: pyarrow.Table) -> pd.DataFrame:
    return table.to_pandas(ignore_metadata=True, types_mapper=_WHOLE_NUMBERS.get)


def _open_frame(frame: pd.DataFrame, first_row: int) -> RawTable:
    """A named index counts as a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    frame = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame), name="row"))
    header = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    parts = list(spans(max(len(frame), 1), _CELLS_AT_ONCE))
    return RawTable(header, lambda places: (frame.iloc[part, places] for part in parts))


def _open_json(path: Path, text: str) -> RawTable:
    """Read an object a line, or one array of objects. A field of an inner object is `user.id`."""
    if not text.lstrip().startswith("["):
        text = "[" + re.sub(r"}(?=\s*\n\s*{)", "},", text) + "]"
    # JavaScript may cut an emoji in half, and such a half is no character.
    text = re.sub(r"(?i)\\ud[89ab]..(?!\\ud[c-f])", r"\\\g<0>", text)
    try:
        # As text, since pandas would turn whole numbers with a blank into floats.
        rows = json.loads(text, parse_int=str)
    except (ValueError, RecursionError) as error:
        line, why = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise InputError(f"{path}, line {line}: this is no row of JSON ({why}).") from error
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} must hold an object, {{...}}, for each row.")
    with _naming_damage(path, "JSON table"):
        frame = pd.json_normalize(rows)
    # MongoDB wraps what JSON lacks: {"$oid": "65e7..."}.
    return _open_frame(frame.rename(columns=lambda name: name.partition(".$")[0]), first_row=1)


def _open_parquet(path: Path) -> RawTable:
    """Read one file, or a folder of parts."""
    from pyarrow import dataset

    with _naming_damage(path, "Parquet table"):
        parts = dataset.dataset(path)
        if path.is_dir():  # Left to itself, Arrow would read the folder user=007 as the number 7.
            folders = Path(parts.files[0]).parent.parts[len(path.parts) :] if parts.files else ()
            keys = pyarrow.schema((name.split("=")[0], "string") for name in folders if "=" in name)
            parts = dataset.dataset(path, partitioning=dataset.partitioning(keys, flavor="hive"))
    header = [field.name for field in parts.schema if not _VECTORS.search(str(field.type))]

    def blocks(places: list[int]) -> Iterator[pd.DataFrame]:
        columns, done = [header[n] for n in places], 0
        with _naming_damage(path, "Parquet table"):
            yield _from_arrow(parts.schema.empty_table().select(columns)).rename_axis("row")
            # By row group, since one scan of the whole would read far ahead of its reader.
            for part in parts.get_fragments():
                for group in part.split_by_row_group(schema=parts.schema):
                    block = _from_arrow(group.to_table(parts.schema, columns))
                    yield block.set_axis(pd.RangeIndex(len(block), name="row") + done + 1)
                    done += len(block)

    return RawTable(header, blocks)


def _open_text(path: Path, text: str, count_missing: CountMissing) -> RawTable:
    if (odd := max(text.find("\0"), text.find("\x1a"))) >= 0:  # pandas would cut a value at a NUL.
        line = text.count("\n", 0, odd) + 1
        raise InputError(
            f"{path}, line {line} holds a NUL or ^Z character. Remove it, or if the file is "
            "UTF-16, give --encoding utf-16-le or utf-16-be."
        )
    if '\\"' in text:
        text = "\n".join(map(_double_quotes, text.split("\n")))
    top = text.split("\n", _HEADER_WITHIN_ROWS)[:_HEADER_WITHIN_ROWS]
    marks = [",", *(mark for mark in ";\t|" if any(mark in line for line in top))]
    found = {mark: _find_header(_split(top, mark), count_missing) for mark in marks}
    delimiter = min(found, key=lambda mark: found[mark].rank)
    _, first_line, header = found[delimiter]
    data = text[sum(len(line) + 1 for line in top[: first_line - 1]) :].encode()
    options = {"sep": delimiter, "header": None, "dtype": object, "na_filter": False}
    options |= {"skipinitialspace": True, "skip_blank_lines": False, "index_col": False}
    has_quotes = b'"' in data

    def blocks(places: list[int]) -> Iterator[pd.DataFrame]:
        # A spare column takes a delimiter at the end of a line, or a value too many.
        names, line = range(len(header) + 1), first_line
        rows = _CELLS_AT_ONCE // len(names) + 1
        with _naming_quotes(path, first_line):
            for block in pd.read_csv(io.BytesIO(data), names=names, chunksize=rows, **options):
                cells = block.to_numpy()
                heights = np.ones(len(cells), int)
                for column in cells.T if has_quotes else ():  # A value may span several lines.
                    if "\n" in "".join(column):
                        heights += [cell.count("\n") for cell in column]
                lines = pd.Index(line + heights.cumsum() - heights, name="line")
                line += heights.sum()
                yield _data_rows(cells, lines, header, places, path)

    return RawTable(header, blocks, delimiter)


def _double_quotes(line: str) -> str:
    """Spark and MySQL write a quote within quotes as \\", where CSV doubles it."""
    if not _ESCAPED_QUOTE.search(line):
        return line
    return re.sub(r'\\([\\"])', lambda escape: '""' if escape[1] == '"' else "\\", line)


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(2**30)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _open_workbook(path: Path, count_missing: CountMissing) -> RawTable:
    """pandas' reader hides a cell's format, and so would take the id 007 for 7."""
    import openpyxl

    def rows(sheet: Any, width: int | None = None) -> Iterator[tuple[int, list[str]]]:
        sheet.reset_dimensions()  # Some programs state a wrong size.
        with _naming_damage(path, ".xlsx workbook"):
            for line, row in enumerate(sheet.iter_rows(max_col=width), 1):
                yield line, ["" if cell.value is None else _as_shown(cell) for cell in row]

    data = io.BytesIO(path.read_bytes())
    with _naming_damage(path, ".xlsx workbook"):
        check_unpacked(path, sum(part.file_size for part in zipfile.ZipFile(data).infolist()))
        book = openpyxl.load_workbook(data, read_only=True, data_only=True, keep_links=False)
    found = {sheet: _find_header(rows(sheet), count_missing) for sheet in book.worksheets}
    if len(names := [repr(sheet.title) for sheet in found if not found[sheet].missing]) > 1:
        raise InputError(f"{path} holds more than one table ({', '.join(names)}). Keep one.")
    sheet = min(found, key=lambda each: found[each].rank)
    if not (header := found[sheet].cells):
        raise InputError(f"{path} is empty.")

    def blocks(places: list[int]) -> Iterator[pd.DataFrame]:
        below = islice(rows(sheet, len(header)), found[sheet].line - 1, None)
        filled = {line: [*cells, ""] for line, cells in below if any(cells)}
        lines = pd.Index(list(filled), name="line")
        yield _data_rows(np.array([*filled.values()], object), lines, header, places, path)

    return RawTable(header, blocks)


def _as_shown(cell: Any) -> str:
    """7 in the format 000 is the id 007. A spreadsheet keeps only 15 digits of a number."""
    if cell.data_type != "n":
        return as_text(cell.value)
    text = as_text(float(cell.value), exact_below=1e15)
    return text.zfill(len(cell.number_format)) if set(cell.number_format) == {"0"} else text


class _Header(NamedTuple):
    missing: int
    line: int
    cells: list[str]

    @property
    def rank(self) -> tuple[int, int]:
        return self.missing, -len(self.cells)


def _find_header(rows: Iterable[tuple[int, list[str]]], count_missing: CountMissing) -> _Header:
    """Return the first row that names the needed columns, or else the one that comes nearest."""
    nearest, seen = _Header(count_missing([]), 1, []), 0
    for line, cells in islice(rows, _HEADER_WITHIN_ROWS):
        if any(cells):
            row = _Header(count_missing(cells), line, cells)
            nearest = min(nearest, row, key=lambda header: header.rank)
            seen += len(cells)
        if not nearest.missing or seen > _HEADER_WITHIN_CELLS:
            break
    return nearest


def _data_rows(
    cells: np.ndarray, lines: pd.Index, header: list[str], places: list[int], path: Path
) -> pd.DataFrame:
    """Leave out headers, decoration and totals. The last column of `cells` has no header."""
    first, is_data = cells[:, places[0]], np.ones(len(cells), bool)
    is_odd = (first == header[places[0]]) | (cells[:, -1] != "") | ((cells != "").sum(axis=1) < 2)
    is_odd[:2] = True  # A rule under the header may fill every column.
    for n in np.flatnonzero(is_odd):
        *row, extra = cells[n]
        is_total = re.fullmatch(r"(?i)(grand )?totals?", extra.strip())
        if row == header or is_total or _DECORATION.fullmatch("".join([*row, extra]).strip()):
            is_data[n] = False
        elif extra.strip():
            raise InputError(
                f"{path}, line {lines[n]}: {len(row) + 1} values under {len(row)} headers. Put "
                "quotes around a value that holds the delimiter."
            )
    return pd.DataFrame(cells[:, places][is_data], lines[is_data], dtype=object)


@contextmanager
def _naming_quotes(path: Path, first_line: int) -> Iterator[None]:
    """Reword pandas' two complaints about quotes, with lines counted from the top of the file."""
    try:
        yield
    except pd.errors.ParserError as error:
        if row := re.search(r"starting at row (\d+)", str(error)):
            problem = f'line {first_line + int(row[1])}: a quote (") is never closed.'
        elif row := re.search(r"line (\d+), saw (\d+)", str(error)):
            problem = f"line {first_line + int(row[1]) - 1}: {row[2]} values, and fewer headers. "
            problem += "Put quotes around a value that holds the delimiter."
        else:
            problem = brief(error)
        raise InputError(f"{path}, {problem}") from error


def _naming_damage(path: Path, kind: str) -> AbstractContextManager[None]:
    """An archive, its XML and each value fail in ways of their own."""
    return as_input_error(Exception, f"{path} is not a whole {kind}", "Save it again.")
