"""Reads a user's table: finds the wanted columns by their headers, and keeps each value as text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow
from pydantic import Field

from puelvis.core.errors import InputError, log, some
from puelvis.core.settings import Config
from puelvis.io.files import COMPRESSIONS
from puelvis.io.formats import JSON, SUFFIXES, RawTable, open_table
from puelvis.io.ids import IDS, as_text, clean_ids, column_as_text, photo_ids
from puelvis.io.values import DECIMAL, UNSURE, numbers


class TableOptions(Config):
    """How to read a table whose headers, dates, numbers or encoding do not speak for themselves."""

    user_column: str | None = Field(None, description="Header of the users' column.")
    item_column: str | None = Field(None, description="Header of the items' column.")
    photo_column: str | None = Field(None, description="Header of the photos' column.")
    url_column: str | None = Field(
        None, description="Header of the photos' URLs or paths, where they are not their ids."
    )
    photo_path: str | None = Field(
        None, description="Makes a photo's path or URL from its ids, such as 'photos/{photo}.jpg'."
    )
    date_column: str | None = Field(None, description="Header of the dates' column.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="How to read a date such as 01/02/2024 or 24-12-31."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark of numbers.")
    encoding: str | None = Field(None, description="Of a table that is not Unicode: cp1251, say.")


Table: TypeAlias = Path | Any
"""A file, or a DataFrame of any library."""

_NULL = "\\N"
"""How MySQL, Hive and PostgreSQL's text format write that a cell has no value."""
_BLOCKS_TO_JOIN = 10


def find_table(folder: Path, stem: str) -> Path | None:
    """Return the folder's table of that name, in whichever format it is."""
    names = {stem + suffix for suffix in SUFFIXES}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    # A packed or JSON copy beside a table is its backup, or the download that it came from.
    for copies in (JSON, COMPRESSIONS):
        found = [path for path in found if not path.name.lower().endswith(copies)] or found
    if len(found) > 1:
        raise InputError(f"{folder} holds {some(path.name for path in found)}. Keep only one.")
    return found[0] if found else None


def read_table(
    source: Table,
    required: Sequence[str],
    optional: Sequence[str],
    table_options: TableOptions,
    *,
    one_of: Sequence[Sequence[str]] = (),
    synonyms: Mapping[str, Sequence[str]] | None = None,
    numeric: Sequence[str] = (),
    compact: bool = False,
) -> pd.DataFrame:
    """Return the wanted columns that the table has, as text, indexed by line or row number.

    Args:
        source: A file or a DataFrame.
        required: The columns that it must have.
        optional: Those that it may have.
        table_options: The user's flags.
        one_of: Sets of columns, of which it must have at least one in full.
        synonyms: The words that may head some columns, in place of the usual ones.
        numeric: The columns to return as floats, with NaN for a blank.
        compact: Return text as categoricals, for millions of rows.

    A column `time` is never a categorical, and is datetimes in UTC if the source has it so.
    """
    wanted, name = Wanted(required, optional, table_options, one_of, synonyms), name_of(source)
    raw = open_table(source, wanted.count_missing, table_options.encoding)
    places = wanted.places(raw.header, name)
    blocks = (
        _clean_block(block, list(places), numeric, name) for block in raw.blocks([*places.values()])
    )
    table = _join_as_categoricals(blocks) if compact else pd.concat(blocks)
    table.attrs = _decimal_mark(raw, table_options)
    for column in table.columns.intersection(numeric):
        table[column] = numbers(table[column], name)
    return table


def read_other_columns(source: Table, table_options: TableOptions) -> pd.DataFrame:
    """Return every column but the ids, as text under its own header, indexed by photo."""
    wanted, name = Wanted(["item", "photo"], ["user"], table_options), name_of(source)
    raw = open_table(source, wanted.count_missing, table_options.encoding)
    places = wanted.places(raw.header, name)
    others = [n for n, cell in enumerate(raw.header) if cell.strip() and n not in places.values()]
    # One block of objects: a typed array for each of 20,000 columns would take many seconds.
    cells = np.concatenate([b.to_numpy(object) for b in raw.blocks([places["photo"], *others])])
    texts = np.frompyfunc(_cell_as_text, 1, 1)(cells)
    texts[texts == _NULL] = ""
    photos = photo_ids(clean_ids(pd.Series(texts[:, 0], dtype="str"), name))
    names = pd.Series([raw.header[n].strip() for n in others], dtype="str")
    twin = names.groupby(names).cumcount()  # A second `likes` is `likes.1`, as in pandas.
    names = names.mask(twin > 0, names + "." + twin.astype("str"))
    table = pd.DataFrame(texts[:, 1:], photos, pd.Index(names), object)
    table.attrs = _decimal_mark(raw, table_options)
    return table


def name_of(source: Table) -> str:
    """Return what messages call a table."""
    return str(source) if isinstance(source, Path) else "the frame"


def _clean_block(
    block: pd.DataFrame, names: list[str], numeric: Sequence[str], source: str
) -> pd.DataFrame:
    """Name the columns and spell them as text, but for numbers and times wanted as such."""
    columns = {}
    for name, (_, column) in zip(names, block.items(), strict=True):
        if name == "time" and column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        elif not (name in numeric and column.dtype.kind in "biuf"):
            try:
                column = column_as_text(column)
            except UnicodeEncodeError as error:
                raise InputError(f"{source}: {error.object[:60]!a} is not Unicode text.") from error
            column = column.mask(is_null, "") if (is_null := column == _NULL).any() else column
        if name in (*IDS, "winner", "loser"):
            column = clean_ids(column.rename(name), source)
        columns[name] = photo_ids(column) if name in ("photo", "winner", "loser", "url") else column
    return pd.DataFrame(columns, copy=False)


def _cell_as_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if isinstance(value, np.ndarray | list | dict) else as_text(value).strip()


def _decimal_mark(raw: RawTable, table_options: TableOptions) -> dict[Any, str]:
    mark = table_options.decimal or (UNSURE if raw.delimiter != "," else None)
    return {DECIMAL: mark} if mark else {}


def _join_as_categoricals(blocks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Join the blocks, and hold each distinct text only once meanwhile."""

    def join(tables: list[pyarrow.Table]) -> pyarrow.Table:
        return pyarrow.concat_tables(tables).unify_dictionaries().combine_chunks()

    coded: list[pyarrow.Table] = []
    others = []
    for block in blocks:
        texts = block.select_dtypes("str").drop(columns="time", errors="ignore")
        others.append(block.drop(columns=texts.columns))
        coded.append(pyarrow.table({n: pyarrow.array(texts[n]).dictionary_encode() for n in texts}))
        if len(coded) > _BLOCKS_TO_JOIN:
            coded = [join(coded)]
    joined = join(coded)
    pyarrow.default_memory_pool().release_unused()  # NumPy and pandas cannot use what it keeps.
    return pd.concat(others).assign(**{n: joined[n].to_pandas().array for n in joined.column_names})


_ITEMS = ["item", "restaurant", "hotel", "product", "business", "place", "venue"]
SYNONYMS: dict[str, Sequence[str]] = {
    "user": ["user", "author", "customer", "reviewer", "photographer", "uploader", "username"],
    "item": _ITEMS,
    "photo": ["photo", "image", "img", "picture", "file", "filename", "filepath", "path", "url"],
    "date": ["date", "timestamp", "datetime", "time", "createdat", "reviewdate", "uploadedat"],
    "url": ["url", "path", "file", "filename", "filepath", "src"],
    "split": ["split"],
    "name": ["name", "title", *(f"{item}name" for item in _ITEMS)],
    "author": ["credit", "author", "photographer"],
    "source": ["source"],
    "licence": ["licence", "license"],
    "rating": ["rating", "stars", "mark", "score", "grade"],
    "winner": ["winner"],
    "loser": ["loser"],
    "clicked": ["clicked", "isclicked", "isclick"],
    "time": ["time", "timestamp", "datetime", "date", "createdat"],
    "propensity": ["propensity", "propensityscore", "pscore", "probability"],
    "position": ["position", "rank", "slot"],
}
"""Any other column has only its own name, in any case and spacing."""
VISITOR = ["user", "visitor", "viewer", "rater", "editor", "customer", "member", "username"]
"""The synonyms of `user` where that is who saw a photo, and not who took it."""
_NEAR_MISSES = {
    "propensity": "propens|prob(?!lem)",
    "user": r"^(member|owner|creator|contributor|account|person|uid|(creat|upload|post)edby)(id)?$"
    r"|^(user|author|customer|reviewer)(key|no|number|uuid|ref|hash|email)$",
}
"""Optional columns that change the result so much that no header like theirs is passed over."""
_LENIENT = ["date", "time", "url", "author"]
"""Optional columns for which a table may well have two candidates, such as two kinds of date."""
_PICTURES = SYNONYMS["photo"][:4]


class Wanted:
    """The columns that a reader asks for.

    A table needs every `required` column, and all of one of the sets in `one_of`.
    """

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        table_options: TableOptions,
        one_of: Sequence[Sequence[str]] = (),
        synonyms: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.choices = [[*required, *names] for names in one_of or [()]]
        names = [*chain(*self.choices), *optional]
        self.flags = {name: getattr(table_options, f"{name}_column", None) for name in names}
        words = {**SYNONYMS, **(synonyms or {})}
        self.guarded = [name for name in _NEAR_MISSES if name in optional]
        if "user" in (synonyms or ()) and "user" in self.guarded:  # It wants no uploader.
            self.guarded.remove("user")
        self.spellings = {name: _spellings(name, words.get(name), names) for name in names}

    def count_missing(self, header: list[str]) -> int:
        fits = self._fits(header)
        return sum(not fits[name] for name in self._needed(fits))

    def places(self, header: list[str], source: object) -> dict[str, int]:
        """Return the place of each wanted column that the header has."""
        fits = self._fits(header)
        needed = self._needed(fits)
        if missing := [n for n in fits if not fits[n] and (n in needed or self.flags[n])]:
            raise self._missing_error(missing, header, source)
        for name, places in fits.items():
            if len(places) > 1:
                problem = (
                    f"{source}: {some(header[n] for n in places)} could each be the {name} column. "
                    f"Rename the others{_or_flag(name)}."
                )
                if name in needed or name not in _LENIENT or _plain(header[places[0]]) == name:
                    raise InputError(problem)
                log.warning(f"{problem} Until then, none of them is.")
        for name in self.guarded:
            near = [cell for cell in header if re.search(_NEAR_MISSES[name], _plain(cell))]
            if near and not fits[name]:
                raise InputError(
                    f"{source}: {some(near)} may be the {name} column. If it is, rename it to "
                    f"{name!r}{_or_flag(name)}. If it is not, give it a name less like that."
                )
        return {name: places[0] for name, places in fits.items() if len(places) == 1}

    def _needed(self, fits: dict[str, list[int]]) -> list[str]:
        """Return the set of needed columns of which the header lacks the fewest."""
        return min(self.choices, key=lambda names: sum(not fits[name] for name in names))

    def _fits(self, header: list[str]) -> dict[str, list[int]]:
        """Return, for each wanted column, the places of the headers that fit it best."""
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(header):
            places.setdefault(_plain(cell), []).append(place)
        taken = {_plain(flag) for flag in self.flags.values() if flag}
        fits: dict[str, list[int]] = {}
        for name, flag in self.flags.items():
            if flag:
                alike = places.get(_plain(flag), [])
                fits[name] = [n for n in alike if header[n].strip() == flag] or alike
                continue
            tiers = (
                sorted(n for word in tier - taken for n in places.get(word, []))
                for tier in self.spellings[name]
            )
            if name == "url":
                tiers = ([n for n in tier if n not in fits["photo"]] for tier in tiers)
            fits[name] = next(filter(None, tiers), [])
        return fits

    def _missing_error(self, missing: list[str], header: list[str], source: object) -> InputError:
        headers = f"Its headers seem to be {some((cell[:60] for cell in header), 20)}."
        if len(self.choices) > 1 and not any(self.flags[name] for name in missing):
            sets = "; ".join(", ".join(names) for names in self.choices)
            return InputError(f"{source} needs one of these sets of columns: {sets}. {headers}")
        names = " or ".join(repr(self.flags[name] or name) for name in missing)
        return InputError(
            f"{source} has no {names} column. {headers} Rename one{_or_flag(missing[0])}."
        )


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header[:200].casefold())


def _spellings(name: str, words: Sequence[str] | None, wanted: list[str]) -> list[set[str]]:
    """Return sets of the headers that may mean a column, the surest set first."""
    if not words:
        return [{_plain(name)}]
    if name == "author":  # A whole line of credit is meant for showing, so it comes first.
        return [{word, f"{word}s", f"{word}id"} for word in words] + [{"authorname", "creditname"}]
    if name == "url":
        return [{picture + word for picture in _PICTURES for word in words}, set(words)]
    endings = ["id", "url", "path", "file", "filename"] if name == "photo" else ["id"]
    spelt = {word + ending for word in words for ending in ["", *endings]}
    spelt |= {f"{word}s" for word in words}.difference(wanted)
    # Beside a photo's id, a column of URLs says where it is.
    ids = {f"{word}id" for word in (_PICTURES if name == "photo" else [name])}
    return [{name}, ids, spelt | {f"id{w}" for w in words}, {f"{word}name" for word in words}]


def _or_flag(name: str) -> str:
    has_flag = f"{name}_column" in TableOptions.model_fields
    return f", or name it with --{name}-column" if has_flag else ""
