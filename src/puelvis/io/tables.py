"""Reads a user's table: finds its header, names its columns, and keeps every value as text."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError, some
from puelvis.io.cells import Row, readings
from puelvis.io.options import TableOptions

SYNONYMS = {
    "user": ["user", "author", "customer", "reviewer", "photographer", "uploader", "username"],
    "item": ["item", "restaurant", "hotel", "product", "business", "place", "venue"],
    "photo": ["photo", "image", "img", "picture", "file", "filename", "filepath", "path", "url"],
    "date": ["date", "timestamp", "datetime", "time", "createdat", "reviewdate", "uploadedat"],
    "split": ["split"],
    "credit": ["credit", "author"],
    "source": ["source"],
    "licence": ["licence", "license"],
}
_HEADER_WITHIN = 50
_ROUNDED_NUMBER = r"\d[.,]\d+E\+\d\d"


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], table_options: TableOptions
) -> pd.DataFrame:
    """Return the wanted columns as text, one row per data row, indexed by line number."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    named = {
        name: getattr(table_options, f"{name}_column", None) for name in (*required, *optional)
    }
    (line, header), rows = _find_header(path, required, named)
    places: dict[str, int] = {}
    for name, flag in named.items():
        matches = _matches(header, name, named)
        if len(matches) > 1 and (name in required or _plain(header[matches[0]]) == name):
            remedy = f"Name one with --{name}-column, or rename" if name != "split" else "Rename"
            raise InputError(
                f"{path}, line {line}: {some(header[n] for n in matches)} could each be the "
                f"{name} column. {remedy} the others."
            )
        if len(matches) == 1:
            places[name] = matches[0]
        elif flag:
            raise InputError(f"{path} has no column {flag!r}. Its headers: {some(header, 20)}.")
    table = _collect(path, header, rows, places)
    _check_ids(path, table[list(required)])
    if "photo" in table:
        table["photo"] = photo_ids(table["photo"])
    return table


def photo_ids(photos: pd.Series) -> pd.Series:
    """Spell Windows paths with forward slashes, so that one photo has one id everywhere."""
    return photos.str.replace("\\", "/", regex=False)


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


def _matches(header: list[str], name: str, named: dict[str, str | None]) -> list[int]:
    """Return the places of the headers that fit the column best."""
    if flag := named[name]:
        exact = [n for n, cell in enumerate(header) if cell.strip() == flag]
        return exact or [n for n, cell in enumerate(header) if _plain(cell) == _plain(flag)]
    taken = {_plain(flag) for flag in named.values() if flag}
    plain = ["" if _plain(cell) in taken else _plain(cell) for cell in header]
    words = SYNONYMS[name]
    endings = ["id", "url", "path", "file", "filename"] if name == "photo" else ["id"]
    spelt = {word + ending for word in words for ending in ["", *endings]}
    spelt |= {f"id{word}" for word in words} | {f"{word}s" for word in words}
    for fitting in ({name}, spelt, {f"{word}name" for word in words}):
        if found := [n for n, cell in enumerate(plain) if cell in fitting]:
            return found
    return []


def _find_header(
    path: Path, required: Sequence[str], named: dict[str, str | None]
) -> tuple[Row, Iterator[Row]]:
    """Return the first row that names every required column, and the rows below it."""
    found: dict[str, tuple[Row, Iterator[Row]]] = {}
    nearest: tuple[int, int, list[str], list[str]] = (0, 0, [], list(required))
    problem = None
    for way, rows in readings(path):
        try:
            for line, cells in islice((row for row in rows if any(row[1])), _HEADER_WITHIN):
                missing = [name for name in required if not _matches(cells, name, named)]
                if not missing:
                    found[way] = (line, cells), rows
                    break
                closeness = (len(required) - len(missing), len(cells))
                if closeness > nearest[:2]:
                    nearest = (*closeness, cells, missing)
        except InputError as error:  # Quotes can look unclosed under the wrong delimiter.
            problem = error
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        raise InputError(f"{path} holds more than one table ({', '.join(found)}). Keep one.")
    *_, cells, missing = nearest
    if not cells:
        raise problem or InputError(f"{path} is empty.")
    raise InputError(
        f"{path} has no {' or '.join(repr(named[name] or name) for name in missing)} column. Its "
        f"headers seem to be {some(cells, 20)}. Rename one, or name it with --{missing[0]}-column."
    )


def _collect(
    path: Path, header: list[str], rows: Iterator[Row], places: dict[str, int]
) -> pd.DataFrame:
    lines, records = [], []
    width, padding = len(header), [""] * len(header)
    # An export may end every line with a delimiter, which makes no column.
    used = max(n for n, cell in enumerate(header) if cell.strip()) + 1
    is_text = path.suffix.lower() not in (".xlsx", ".parquet")
    for line, cells in rows:
        if cells == header or not "".join(cells).strip():
            continue
        if is_text and len(cells) > width and "".join(cells[used:]).strip():
            raise InputError(
                f"{path}, line {line}: {len(cells)} values under {used} headers. Put quotes "
                "around a value that holds the delimiter."
            )
        full = cells if len(cells) >= width else list(chain(cells, padding))
        lines.append(line)
        records.append([full[place].strip() for place in places.values()])
    return pd.DataFrame(records, index=lines, columns=list(places), dtype="str")


def _check_ids(path: Path, table: pd.DataFrame) -> None:
    problems = {
        r"(?s).*\n.*": "runs over several lines. Look for a stray quote",
        _ROUNDED_NUMBER: "is a number that a spreadsheet has rounded. Export the column as text",
    }
    for name, column in table.items():
        for pattern, problem in problems.items():
            if len(bad := column[column.str.fullmatch(pattern)]):
                raise InputError(
                    f"{path}, line {bad.index[0]}: the {name} {bad.iloc[0][:60]!r} {problem}."
                )
