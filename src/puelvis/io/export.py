"""Writes a table of results in the format that its file's name asks for."""

import io
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError, log, some
from puelvis.io.files import atomic
from puelvis.io.ids import LONGEST_ID

_FORMULA = r"^([=+\-@\t\r])"
_SUFFIXES = (".csv", ".parquet", ".xlsx")
_ROWS_OF_A_SHEET = 1_048_575
_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def to_csv(table: pd.DataFrame) -> str:
    """Put an apostrophe before any text that a spreadsheet would run as a formula.

    `match_id` takes it off again.
    """
    texts = table.select_dtypes(["str", "object", "category"]).astype("str")
    safe = texts.apply(lambda column: column.str.replace(_FORMULA, r"'\1", regex=True))
    if len(table) and not safe.equals(texts):
        guarded = texts.to_numpy()[((safe != texts) & texts.notna()).to_numpy()]
        log.warning(
            f"Some values start with =, +, - or @ ({some(dict.fromkeys(guarded))}). The CSV has an "
            "apostrophe before them, so that a spreadsheet does not run them."
        )
        table = table.copy()
        table[safe.columns] = safe
    return table.to_csv(index=False, lineterminator="\n")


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
