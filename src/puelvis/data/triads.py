"""Reads who took which photo of which item: from a table, or from a folder for each item."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, log, some
from puelvis.data.cities import raw_files
from puelvis.io.files import read_text, write_bytes
from puelvis.io.formats import PARQUET, SUFFIXES, open_table
from puelvis.io.ids import IDS, visible, warn_of_lookalikes
from puelvis.io.images import is_url, photo_file
from puelvis.io.tables import Table, TableOptions, Wanted, find_table, name_of, read_table
from puelvis.io.values import blanks

NO_USER = "(no user) "
"""Before a photo's id, the placeholder for its user where a table names none. It is never shown."""
PARTS = ("train", "validation", "test")
_PART_SPELLINGS = {"training": "train"} | dict.fromkeys(["val", "valid", "dev"], "validation")
_SEVERAL_URLS = r"""(?i)https?://.*[\s,;|]["']?https?://|^[\[{]\s*(?:["'{\]}]|https?://)"""
_PHOTO_PATH = "photo-path.txt"
_LAYOUTS = "A dataset is a folder that holds triads.csv, or a folder of photos for each item."
_NO_TRIADS = ("", "items", "attribution", "features", "quality", "covers")
_PICTURE = r"\.(?:jpe?g|png|webp|gif|hei[cf]|avif|bmp|tiff?)"
_SEVERAL_FILES = rf"""(?i)^[^:]*{_PICTURE}["']?\s*[,;|].*{_PICTURE}"""


def is_placeholder(user: str) -> bool:
    return user.startswith(NO_USER)


def require_table(path: Path) -> Path:
    """Return the table of a dataset, given its folder or the table itself.

    A folder with a folder of photos for each item needs no table, and is returned as it is.
    """
    if not path.exists():
        state = "is a link that leads nowhere" if path.is_symlink() else "does not exist"
        raise InputError(f"{path} {state}. {_LAYOUTS}")
    if path.is_dir() and (table := find_table(path, "triads") or find_table(path, "photos")):
        return table
    if raw_files(path):
        raise InputError(
            f"{path} is a raw city: import and embed it first, with `puelvis import {path} OUT` "
            "and `puelvis embed OUT`."
        )
    if not (path.is_dir() or path.name.lower().endswith((*SUFFIXES, ".txt"))):
        raise InputError(f"{path} is no table. Name a dataset's folder, unzipped, or its table.")
    if is_item_folders(path):
        _check_item_folders(path)
    return path


def is_item_folders(source: Table) -> bool:
    """Whether what `require_table` returned is a folder for each item, rather than a table."""
    is_folder = isinstance(source, Path) and source.is_dir()
    return is_folder and not source.name.lower().endswith(PARQUET)


def dataset_folder(table: Path) -> Path:
    """Return where the photos' paths start, and where the dataset's other files lie."""
    return table if is_item_folders(table) else table.parent


def read_triads(
    source: Table, table_options: TableOptions, folder: Path | None = None
) -> tuple[pd.DataFrame, int]:
    """Return the usable rows, and the number of data rows.

    The column `row` counts the data rows, and `address` holds each photo's URL or its path from
    `folder`, which for a file is the one that it lies in.
    """
    name, is_table = name_of(source), not is_item_folders(source)
    table = _read_rows(source, table_options) if is_table else _list_photos(source)
    has_users = "user" in table and (table["user"] != "").any()
    if not has_users:
        table["user"] = NO_USER + table["photo"]
    data_rows = len(table)
    table["row"] = np.arange(data_rows)
    table["address"] = _addresses(table, source, table_options, folder or Path())
    table = table.drop(columns="url", errors="ignore")

    blank = (table[IDS] == "").any(axis="columns")
    if blank.any():
        log.warning(
            f"{name}: skipped {blank.sum():,} rows with a blank user, item or photo "
            f"({table.index.name}s {some(table.index[blank])})."
        )
        table = table[~blank]
    if table.empty:
        raise InputError(f"{name} has no row with a user, an item and a photo.")
    if is_table:
        table = _drop_lists(table, name)
    if "split" in table:
        table = _read_parts(table, name)
    check_repeats(table, name)
    for column in IDS if has_users else ["item", "photo"]:
        warn_of_lookalikes(table[column], name)
    return table, data_rows


def keep_photo_path(folder: Path, table_options: TableOptions) -> None:
    """Note the --photo-path that `embed` was given, so that no later command needs it."""
    if table_options.photo_path:
        write_bytes(folder / _PHOTO_PATH, f"{table_options.photo_path}\n".encode())


def _read_rows(source: Table, table_options: TableOptions) -> pd.DataFrame:
    optional = ["user", "split", "date", "url", "caption"]
    table = read_table(source, ["item", "photo"], optional, table_options)
    if "user" not in table:
        log.info(
            f"{name_of(source)} names no users, so each photo counts as by another person. If a "
            "column does name them, give --user-column."
        )
    if "caption" in table:
        table["caption"] = visible(table["caption"].mask(blanks(table["caption"]), ""))
    return table


def _fill_in(template: str, table: pd.DataFrame) -> pd.Series:
    """Return --photo-path for each row."""
    texts = re.split(r"{(photo|item|user)}", template.replace("\\", "/"))
    if "photo" not in texts[1::2] or re.search("[{}]", "".join(texts)):
        raise InputError(
            f"--photo-path {template!r} must hold {{photo}}, and may hold {{item}} and {{user}}, "
            "as in 'photos/{item}/{photo}.jpg'."
        )
    addresses = texts[0]
    for column, text in zip(texts[1::2], texts[2::2], strict=True):
        addresses = addresses + table[column] + text
    return addresses


def _addresses(
    table: pd.DataFrame, source: Table, options: TableOptions, folder: Path
) -> pd.Series:
    """Return where each picture is: as --photo-path says, or a column `url`, or else its id."""
    photos, template = table["photo"], options.photo_path
    if isinstance(source, Path):
        folder = dataset_folder(source)
        if not template and (folder / _PHOTO_PATH).is_file():
            template = read_text(folder / _PHOTO_PATH).strip()
    if template and not options.url_column:
        return _fill_in(template, table)
    if "url" in table and (options.url_column or _are_addresses(table["url"], photos, folder)):
        return table["url"].mask(blanks(table["url"]), photos)
    return photos


def _are_addresses(urls: pd.Series, photos: pd.Series, folder: Path) -> bool:
    """A column `url` may well be each photo's page, or its restaurant's."""
    sample = photos.iloc[:: len(photos) // 20 + 1]
    if any(is_url(photo) or photo_file(folder, photo) for photo in sample):
        return False
    given = ~blanks(urls)
    return 2 * urls[given].nunique() > photos[given].nunique()


def _drop_lists(table: pd.DataFrame, source: str) -> pd.DataFrame:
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
    spelt = table["split"].str.normalize("NFKC").str.lower().str.rstrip(".")
    if ((parts := spelt.replace(_PART_SPELLINGS)) == "").all():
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
    for column in [name for name in ("user", "item", "split") if name in table]:
        versions = repeated.drop_duplicates(["photo", column])
        if len(clash := versions[versions["photo"].duplicated(keep=False)]):
            photo = clash["photo"].iloc[0]
            rows = clash[clash["photo"] == photo]
            raise InputError(
                f"{source}: the photo {photo!r} is listed with more than one {column} "
                f"({some(rows[column])}; {rows.index.name or 'row'}s {some(rows.index)}). Keep one "
                "of those rows."
            )


def _check_item_folders(folder: Path) -> None:
    """Refuse a folder that is more likely meant otherwise, since its items would be wrong."""
    wanted = Wanted(["item", "photo"], [], TableOptions())
    for file in sorted(folder.iterdir()):
        if file.name.lower().endswith(SUFFIXES) and file.name.partition(".")[0] not in _NO_TRIADS:
            try:
                header = open_table(file, wanted.count_missing, None).header
            except InputError:
                continue
            if not wanted.count_missing(header):
                raise InputError(
                    f"{folder} holds no triads.csv, but the table {file.name}. Name it so, or give "
                    "its own path. To take each folder for an item, move the table away."
                )
    items = [each.name for each in _item_folders(folder) if next(_pictures(each), None)]
    if not items:
        raise InputError(
            f"{folder} holds no triads.csv (or .tsv, .parquet, .xlsx, .jsonl), and no folder of "
            "photos. Put each item's photos into a folder named after it, or give a table's path."
        )
    if len(items) == 1 and items[0].lower() in ("photos", "images", "img", "pictures"):
        raise InputError(
            f"{folder} holds no triads.csv, and {items[0]!r} is hardly an item. If it holds a "
            f"folder for each item, name {folder / items[0]}."
        )


def _list_photos(folder: Path) -> pd.DataFrame:
    """Return `item` and `photo`, which is the path from the folder, spelt alike on any system."""
    rows, unusable = [], [path.name for path in folder.iterdir() if _is_picture(path.name)]
    for item in _item_folders(folder):
        for path in _pictures(item):
            photo = unicodedata.normalize("NFC", path.relative_to(folder).as_posix())
            if re.search(r"[\\\r\n\ud800-\udfff]|^\s", photo):
                unusable.append(photo)
            else:
                rows.append((photo.partition("/")[0].strip(), photo))
    if unusable:
        log.warning(
            f"{folder}: left out {len(unusable):,} photos that lie in no item's folder, or whose "
            f"names are no plain Unicode text ({some(unusable)})."
        )
    return pd.DataFrame(sorted(rows), columns=["item", "photo"], dtype="str").rename_axis("row")


def _item_folders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and _is_searched(path)]


def _pictures(folder: Path) -> Iterator[Path]:
    for home, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _is_searched(Path(home, name))]
        yield from (Path(home, name) for name in names if _is_picture(name))


def _is_searched(folder: Path) -> bool:
    """Systems keep thumbnails in hidden folders, and `export` may have written among the photos."""
    is_hidden = folder.name.startswith((".", "__MACOSX", "@eaDir"))
    return not (is_hidden or os.path.exists(folder / "export.json"))  # noqa: PTH110 (never raises)


def _is_picture(name: str) -> bool:
    return bool(re.fullmatch(rf"(?is)[^.].*{_PICTURE}", name))


def read_item_names(folder: Path, encoding: str | None) -> pd.Series:
    """Return the names in a dataset's items.csv, by item. A bad file gives a warning, and none."""
    try:
        if file := find_table(folder, "items"):
            table = read_table(file, ["item", "name"], [], TableOptions(encoding=encoding))
            table = table[table["name"] != ""].drop_duplicates("item", keep="last")
            return visible(table["name"]).set_axis(table["item"])
    except (InputError, OSError) as error:
        log.warning(f"Items go by their ids, and not by their names: {error}")
    return pd.Series(dtype="str")
