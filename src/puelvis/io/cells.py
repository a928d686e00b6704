"""Turns delimited text or a workbook into rows of text cells, whichever program saved it."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.io.text import read_text

Row = tuple[int, list[str]]
"""A line number as an editor shows it, and that line's cells."""

_LONGEST_CELL = 2**30
# A last line of our own shows whether a quote was left open: it would swallow that line.
_END = "\udfff"


def readings(path: Path, encoding: str | None) -> list[tuple[str, Iterator[Row]]]:
    """Return each way to read the file, named: one per delimiter, or one per sheet."""
    if path.suffix.lower() == ".xlsx":
        from puelvis.io.workbooks import read_sheets

        return read_sheets(path)
    text = read_text(path, encoding).encode() + b"\n"
    return [(f"delimiter {mark!r}", _text_rows(text, mark, path)) for mark in ",;\t|"]


def _text_rows(text: bytes, delimiter: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8")
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells and cells[-1].endswith(_END):
            if cells == [_END]:
                return
            raise InputError(f'{path}, line {line}: a quote (") is never closed.')
        yield line, cells
        line = reader.line_num + 1
