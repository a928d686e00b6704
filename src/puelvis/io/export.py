"""Writes a table of results in the format that its file's name asks for."""

import logging
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError, some
from puelvis.io.files import atomic
from puelvis.io.tables import PARQUET
from puelvis.io.text import COMPRESSIONS

log = logging.getLogger(__name__)

_FORMULA = r"^([=+\-@\t\r])"
_SUFFIXES = (".csv", ".parquet", ".xlsx")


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


def check_csv_output(path: Path, header: str) -> None:
    """Refuse a name of another format, and a file that does not start as the new one will."""
    if path.name.lower().endswith((".xlsx", *PARQUET, *COMPRESSIONS)):
        raise InputError(f"{path} would hold plain CSV. End its name in .csv.")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(header)) not in (b"", header.encode()):
                raise InputError(
                    f"{path} exists, and is not from this command. Name another file, or remove it."
                )


def write_table(table: pd.DataFrame, path: Path) -> None:
    check_suffix(path)
    with atomic(path) as scratch:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(scratch, index=False)
        elif path.suffix.lower() == ".xlsx":
            from puelvis.io.workbooks import write_workbook

            write_workbook(table, scratch)
        else:
            scratch.write_text(to_csv(table), encoding="utf-8", newline="")
