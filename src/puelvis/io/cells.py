"""Turns a saved table into rows of text cells, whichever program saved it."""

import codecs
import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError

Row = tuple[int, list[str]]
"""A line number as an editor shows it, and that line's cells."""

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LONGEST_CELL = 2**30


def readings(path: Path) -> list[tuple[str, Iterator[Row]]]:
    """Return each way to read the file, named: one per delimiter, or one per sheet."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return [("Parquet", _parquet_rows(path))]
    if suffix == ".xlsx":
        return _sheets(path)
    text = decode(path)
    return [(f"delimiter {mark!r}", _text_rows(text, mark, path)) for mark in ",;\t|"]


def decode(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252 text."""
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(f"{path} is a workbook or Parquet file. Save it as .xlsx or .parquet.")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:200].count(0) > len(data[:200]) // 4:
        encoding = "utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = _windows_text(data) if encoding == "utf-8" else ""
        if not text:
            line = data[: error.start].count(b"\n") + 1
            raise InputError(
                f"{path}, line {line}: the text is damaged or mixes encodings. Save it as UTF-8."
            ) from error
    return text.replace("\ufeff", "").rstrip("\x1a\x00")


def _windows_text(data: bytes) -> str:
    """Decode Windows-1252, unless part of the file is UTF-8: that would split one id in two."""
    latin_in_utf8 = re.search(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xe9][\x80-\xbf]{2}", data)
    try:
        return "" if latin_in_utf8 else data.decode("cp1252")
    except UnicodeDecodeError:
        return ""


def _text_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    # A last line of our own shows whether a quote was left open: it would swallow that line.
    lines = io.StringIO(text + "\n\x00", newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells == ["\x00"]:
            return
        if cells and cells[-1].endswith("\x00"):
            raise InputError(f'{path}, line {line}: a quote (") is never closed.')
        yield line, cells
        line = reader.line_num + 1


def _as_text(value: object) -> str:
    """Spell a typed cell as it would stand in a CSV file, so that 7.0 is the id 7."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NaT or value is pd.NA or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    table = table.select([n for n, f in enumerate(table.schema) if not f.type.num_fields])
    yield 0, table.column_names
    columns = [map(_as_text, column.to_pylist()) for column in table.columns]
    yield from enumerate(map(list, zip(*columns, strict=True)), start=1)


def _sheets(path: Path) -> list[tuple[str, Iterator[Row]]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise InputError(f"{path} is not a whole .xlsx workbook: {error}") from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some exporters state a wrong size, which would cut rows off.
    return [
        (f"sheet {sheet.title!r}", enumerate(([*map(_shown, row)] for row in sheet.rows), start=1))
        for sheet in book.worksheets
    ]


def _shown(cell: object) -> str:
    """Read a workbook's cell as it is shown: 7 in the format 000 is the id 007."""
    text = _as_text(getattr(cell, "value", None))
    layout = getattr(cell, "number_format", None) or ""
    is_number = getattr(cell, "data_type", "") == "n" and text
    return text.zfill(len(layout)) if is_number and set(layout) == {"0"} else text
