"""Reads a table of (user, item, photo) triads."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, some
from puelvis.data.cities import raw_files
from puelvis.io.formats import PARQUET, SUFFIXES
from puelvis.io.ids import IDS, warn_of_lookalikes
from puelvis.io.images import is_url, photo_file
from puelvis.io.options import TableOptions
from puelvis.io.tables import Table, find_table, name_of, read_table
from puelvis.io.values import blanks

log = logging.getLogger(__name__)

PARTS = ("train", "validation", "test")
_PART_SPELLINGS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}
_SEVERAL_URLS = r"""(?i)https?://.*[\s,;|]["']?https?://|^[\[{]\s*(?:["'{\]}]|https?://)"""
_PICTURE = r"\.(?:jpe?g|png|webp|gif|heic|avif|tiff?)"
_SEVERAL_FILES = rf"""(?i)^[^:]*{_PICTURE}["']?\s*[,;|].*{_PICTURE}"""


def require_table(path: Path) -> Path:
    """Return the table of a dataset, given its folder or the table itself."""
    if not path.exists():
        state = "is a link that leads nowhere" if path.is_symlink() else "does not exist"
        raise InputError(f"{path} {state}. A dataset is a folder that holds triads.csv.")
    if path.is_dir() and (table := find_table(path, "triads")):
        return table
    if raw_files(path):
        raise InputError(
            f"{path} is a raw city: import and embed it first, with `puelvis import {path} OUT` "
            "and `puelvis embed OUT`."
        )
    if path.name.lower().endswith(PARQUET if path.is_dir() else (*SUFFIXES, ".txt")):
        return path
    if path.is_dir():
        raise InputError(
            f"{path} holds no triads.csv (or .tsv, .parquet, .xlsx, .jsonl). Name your table so, "
            "or give the table's own path."
        )
    raise InputError(f"{path} is no table. Name a dataset's folder, unzipped, or its triads.csv.")


def read_triads(
    source: Table, table_options: TableOptions, folder: Path | None = None
) -> tuple[pd.DataFrame, int]:
    """Return the usable rows, and the number of data rows.

    The column `row` counts the data rows, and `address` holds each photo's URL or its path from
    `folder`, which for a file is the one that it lies in.
    """
    table, name = read_table(source, IDS, ["split", "date", "url"], table_options), name_of(source)
    data_rows = len(table)
    table["row"], table["address"] = np.arange(data_rows), table["photo"]
    if "url" in table:
        urls, folder = table.pop("url"), source.parent if isinstance(source, Path) else folder
        if table_options.url_column or _are_addresses(urls, table["photo"], folder or Path()):
            table["address"] = urls.mask(blanks(urls), table["photo"])
    blank = (table[IDS] == "").any(axis="columns")
    if blank.any():
        log.warning(
            f"{name}: skipped {blank.sum():,} rows with a blank user, item or photo "
            f"({table.index.name}s {some(table.index[blank])})."
        )
        table = table[~blank]
    if table.empty:
        raise InputError(f"{name} has no row with a user, an item and a photo.")
    table = _with_one_photo_a_row(table, name)
    if "split" in table:
        table = _read_parts(table, name)
    check_repeats(table, name)
    for column in IDS:
        warn_of_lookalikes(table[column], name)
    return table, data_rows


def _are_addresses(urls: pd.Series, photos: pd.Series, folder: Path) -> bool:
    """A column `url` may well be each photo's page, or its restaurant's."""
    sample = photos.iloc[:: len(photos) // 20 + 1]
    if any(is_url(photo) or photo_file(folder, photo) for photo in sample):
        return False
    given = ~blanks(urls)
    return 2 * urls[given].nunique() > photos[given].nunique()


def _with_one_photo_a_row(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Leave out a cell of several URLs, for which a host may well give the first one's picture."""
    # pandas runs a pattern with \s in Python, so a plain one narrows the rows down first.
    addresses = table["address"][table["address"].str.contains(r"[\t ,;|\[{]")]
    has_urls = addresses.str.contains(_SEVERAL_URLS)
    if not len(several := addresses[has_urls | addresses.str.contains(_SEVERAL_FILES)]):
        return table
    problem = (
        f"{source}, {table.index.name} {several.index[0]}: one cell holds several photos, or a "
        f"list of them ({several.iloc[0][:200]!r}). Give each photo a row of its own."
    )
    if has_urls.sum() == len(table):
        raise InputError(problem)
    skipped = f" Skipped {has_urls.sum():,} such rows." if has_urls.any() else ""
    log.warning(problem + skipped)
    return table.drop(addresses.index[has_urls])


def _read_parts(table: pd.DataFrame, source: str) -> pd.DataFrame:
    parts = (
        table["split"].str.normalize("NFKC").str.lower().str.rstrip(".").replace(_PART_SPELLINGS)
    )
    if (parts == "").all():
        return table.drop(columns="split")
    if len(wrong := table["split"][~parts.isin(PARTS)]):
        raise InputError(
            f"{source}, {table.index.name} {wrong.index[0]}: the split is {wrong.iloc[0][:60]!r}. "
            "It must be train, validation or test."
        )
    return table.assign(split=parts)


def check_repeats(table: pd.DataFrame, source: object) -> None:
    """Refuse a photo whose rows disagree on its user, item or part."""
    repeated = table[table["photo"].duplicated(keep=False)]
    for column in table.columns.intersection(["user", "item", "split"]):
        versions = repeated.drop_duplicates(["photo", column])
        if len(clash := versions[versions["photo"].duplicated(keep=False)]):
            photo = clash["photo"].iloc[0]
            rows = clash[clash["photo"] == photo]
            raise InputError(
                f"{source}: the photo {photo!r} is listed with more than one {column} "
                f"({some(rows[column])}; {rows.index.name or 'row'}s {some(rows.index)}). Keep one "
                "of those rows."
            )
