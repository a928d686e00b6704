"""Reads a table of (user, item, photo) triads."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, some
from puelvis.io.options import TableOptions
from puelvis.io.tables import read_table

log = logging.getLogger(__name__)

IDS = ["user", "item", "photo"]
PARTS = ("train", "validation", "test")
_TABLE_NAMES = ("triads.csv", "triads.tsv", "triads.parquet", "triads.xlsx")
_PART_SPELLINGS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}


def find_table(folder: Path) -> Path | None:
    found = sorted(path for path in folder.iterdir() if path.name.lower() in _TABLE_NAMES)
    if len(found) > 1:
        raise InputError(f"{folder} holds {some(path.name for path in found)}. Keep only one.")
    return found[0] if found else None


def require_table(folder: Path) -> Path:
    if not folder.is_dir():
        state = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. A dataset is a folder that holds triads.csv.")
    if table := find_table(folder):
        return table
    remedy = "Name your table so."
    if any(folder.glob("reviews.pkl")) or any(folder.glob("*/reviews.pkl")):
        remedy = "This is the raw release: run `puelvis import` on it, then `puelvis embed`."
    raise InputError(f"{folder} holds no triads.csv (or .tsv, .parquet, .xlsx). {remedy}")


def read_triads(path: Path, table_options: TableOptions) -> tuple[pd.DataFrame, int]:
    """Return the usable rows, and the number of data rows. Column `row` counts the data rows."""
    table = read_table(path, IDS, ["split", "date"], table_options)
    data_rows = len(table)
    table["row"] = np.arange(data_rows)
    blank = (table[IDS] == "").any(axis="columns")
    if blank.any():
        log.warning(
            f"{path}: skipped {blank.sum():,} rows with a blank user, item or photo "
            f"(lines {some(table.index[blank])})."
        )
    table = table[~blank]
    if table.empty:
        raise InputError(f"{path} has no row with a user, an item and a photo.")
    if "split" in table:
        table = _read_parts(table, path)
    check_repeats(table, path)
    return table, data_rows


def _read_parts(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    parts = table["split"].str.casefold().replace(_PART_SPELLINGS)
    if (parts == "").all():
        return table.drop(columns="split")
    if len(wrong := table["split"][~parts.isin(PARTS)]):
        raise InputError(
            f"{path}, line {wrong.index[0]}: the split is {wrong.iloc[0]!r}. It must be train, "
            "validation or test."
        )
    return table.assign(split=parts)


def check_repeats(table: pd.DataFrame, source: Path) -> None:
    """Refuse a photo whose rows disagree on its user, item or part."""
    repeated = table[table["photo"].duplicated(keep=False)]
    for column in table.columns.intersection(["user", "item", "split"]):
        versions = repeated.drop_duplicates(["photo", column])
        if len(clash := versions[versions["photo"].duplicated(keep=False)]):
            photo = clash["photo"].iloc[0]
            rows = clash[clash["photo"] == photo]
            raise InputError(
                f"{source}: the photo {photo!r} is listed with more than one {column} "
                f"({some(rows[column])}; lines {some(rows.index)}). Keep one of those rows."
            )
