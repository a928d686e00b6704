"""Turns delimited text or a workbook into rows of text cells, whichever program saved it."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from puelvis.core.errors import InputError
from puelvis.io.text import text_opener

Row = tuple[int, list[str]]
"""A line number as an editor shows it, and that line's cells."""
COMMAS = "delimiter ','"

_LONGEST_CELL = 2**30
# A last line of our own shows whether a quote was left open: it would swallow that line.
_END = "\udfff"
_ESCAPED_QUOTE = re.compile(r'(?:^|[,;\t|])"[^"]*\\"[^",;\t|\n]')


def readings(path: Path, encoding: str | None) -> list[tuple[str, Iterator[Row]]]:
    """Return each way to read the file, named: one per delimiter, or one per sheet."""
    if path.suffix.lower() == ".xlsx":
        from puelvis.io.workbooks import read_sheets

        return read_sheets(path)
    opener = text_opener(path, encoding)
    return [(f"delimiter {mark!r}", _text_rows(opener, mark, path)) for mark in ",;\t|"]


def _text_rows(opener: Callable[[], TextIO], delimiter: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    with opener() as file:
        lines = (_with_doubled_quotes(text) if '\\"' in text else text for text in file)
        reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
        line = 1
        for cells in reader:
            if cells and cells[-1].endswith(_END):
                if cells == [_END]:
                    return
                raise InputError(f'{path}, line {line}: a quote (") is never closed.')
            yield line, cells
            line = reader.line_num + 1


def _with_doubled_quotes(line: str) -> str:
    """Spark and MySQL write a quote within quotes as \\", where CSV doubles it."""
    if not _ESCAPED_QUOTE.search(line):
        return line
    return re.sub(r'\\([\\"])', lambda escape: '""' if escape[1] == '"' else "\\", line)
