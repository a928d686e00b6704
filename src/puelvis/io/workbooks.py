"""Reads and writes .xlsx workbooks, with every id as it is shown."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import WorkSheetParser

from puelvis.core.errors import InputError, brief
from puelvis.io.ids import LONGEST_ID, as_text
from puelvis.io.text import check_unpacked

_ROWS_OF_A_SHEET = 1_048_575
_EXACT_BELOW = 1e15
"""A spreadsheet keeps 15 digits of a number, and shows zeros for the rest."""
_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The archive, its XML and each value fail in ways of their own.
        raise InputError(
            f"{path} is not a whole .xlsx workbook: {brief(error)} Save it again."
        ) from error


def read_sheets(path: Path) -> list[tuple[str, Iterator[tuple[int, list[str]]]]]:
    """Return each sheet's name, and its numbered rows."""
    data = io.BytesIO(path.read_bytes())
    with _damage_named(path):
        check_unpacked(path, sum(part.file_size for part in zipfile.ZipFile(data).infolist()))
        book = openpyxl.load_workbook(data, read_only=True, keep_links=False)
    return [(f"sheet {sheet.title!r}", _rows(sheet, path)) for sheet in book.worksheets]


def _rows(sheet: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    # `sheet.rows` trusts the size that the sheet states, and pads each row to its last formatted
    # cell, which may be the 16,384th. Its parser gives only the cells that are there.
    book = sheet.parent
    with _damage_named(path), sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
        )
        for line, cells in parser.parse():
            filled = [ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] is not None]
            row = [""] * max((cell.column for cell in filled), default=0)
            for cell in filled:
                row[cell.column - 1] = _shown(cell)
            yield line, row


def _shown(cell: ReadOnlyCell) -> str:
    """Read a cell as it is shown: 7 in the format 000 is the id 007."""
    if cell.data_type != "n":
        return as_text(cell.value)
    text = as_text(float(cell.value), _EXACT_BELOW)
    return text.zfill(len(cell.number_format)) if set(cell.number_format) == {"0"} else text


def write_workbook(table: pd.DataFrame, path: Path) -> None:
    if len(table) > _ROWS_OF_A_SHEET:
        raise InputError(f"{len(table):,} rows do not fit a sheet. Write .csv or .parquet.")
    for name, column in table.select_dtypes(exclude="number").astype("str").items():
        if len(bad := column[column.str.contains(_NOT_IN_XML) | (column.str.len() > LONGEST_ID)]):
            raise InputError(
                f"A workbook cannot hold the {name} {bad.iloc[0][:60]!r}: it has a control "
                "character, or is too long. Write .csv or .parquet."
            )
    # In memory, since an archive that fails on a full disk fails once more when it is collected.
    book = io.BytesIO()
    with pd.ExcelWriter(book, engine="openpyxl") as writer:
        table.to_excel(writer, index=False, sheet_name="picks")
        for row in writer.sheets["picks"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl took this text for a formula or error.
                    cell.data_type = "s"
    path.write_bytes(book.getvalue())
