"""Writes a table of results in the format that its file's name asks for."""

import logging
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError
from puelvis.io.files import atomic

log = logging.getLogger(__name__)

_FORMULA = r"^([=+\-@\t\r])"
_SUFFIXES = (".csv", ".parquet", ".xlsx")
_ROWS_OF_A_SHEET = 1_048_575


def to_csv(table: pd.DataFrame) -> str:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    texts = table.select_dtypes("str")
    safe = texts.apply(lambda column: column.str.replace(_FORMULA, r"'\1", regex=True))
    if len(table) and not safe.equals(texts):
        log.warning(
            "Some ids start with =, +, - or @. The CSV has an apostrophe before them, so that a "
            "spreadsheet does not run them."
        )
    return table.assign(**{str(name): column for name, column in safe.items()}).to_csv(
        index=False, lineterminator="\n"
    )


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"Cannot tell a format from {path.name}. End it in {', '.join(_SUFFIXES)}."
        )


def write_table(table: pd.DataFrame, path: Path) -> None:
    check_suffix(path)
    with atomic(path) as scratch:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(scratch, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(table, scratch)
        else:
            scratch.write_text(to_csv(table), encoding="utf-8", newline="")


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    if len(table) > _ROWS_OF_A_SHEET:
        raise InputError(f"{len(table):,} rows do not fit a sheet. Write .csv or .parquet.")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False, sheet_name="picks")
        for row in writer.sheets["picks"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl took this text for a formula or error.
                    cell.data_type = "s"
