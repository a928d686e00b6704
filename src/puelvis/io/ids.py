"""Ids are text. This spells other values as text, and catches the ids that a tool has damaged."""

import datetime
import json
import re
import uuid
from collections.abc import Container
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, log, some

IDS = ["user", "item", "photo"]
LONGEST_ID = 32_767

# R's 1e+05 is exact, and 12e45 may be hexadecimal, so neither is here.
_ROUNDED = (
    r"-?(?:\d(?:[.,]\d+)?E\+\d+|\d[.,]\d{4,}e\+\d+|\d(?:[.,]\d+)?e\+0?(?:1[5-9]|[2-9]\d)"
    r"|\d\.\d+[eE]\d\d|(?:9\d{15}|\d{17,})\.0+)"
)
_HIDDEN = "\x1b\\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\u200e\u200f\u2060\ufeff]"
_GROUPED = "[0-9]{1,3}(?:[,\xa0\u202f][0-9]{3})+"
_NO_ID = r"(?i)\(?null\)?|\[null\]|none|nil|nan|<?na>?|#?n/a|undefined|#[a-z/0]+[!?]|\[object \w+\]"
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]{24}|[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_WHOLE = re.compile(r"(-?[0-9]{1,15})(\.0+)?")


def as_text(value: object, exact_below: float = 2**53) -> str:
    """Spell a typed value as it would stand in a CSV file, so that 7.0 is the id 7.

    A float too large to hold every digit keeps its exponent, by which `clean_ids` knows it.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value)) if abs(float(value)) < exact_below else f"{value:.16e}"
    if isinstance(value, bytes):
        return _bytes_as_text(value)
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral():
        return str(int(value))
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps(list(value), ensure_ascii=False, default=_in_json)
    if pd.isna(value) is True:
        return ""
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _bytes_as_text(value: bytes) -> str:
    """Return text as text, and a binary id as its database shows it: a UUID, or in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if "".join(value.decode().split()).isprintable():
            return value.decode()
    if len(value) == 1:  # MySQL's BIT.
        return str(value[0])
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def _in_json(value: object) -> object:
    return value.item() if isinstance(value, np.number) else as_text(value)


def column_as_text(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = [*column_as_text(pd.Series(column.cat.categories)), ""]  # A blank's code is -1.
        return pd.Series(np.array(names, object)[column.cat.codes], column.index, "str")
    if column.dtype.kind not in "iu" and pd.api.types.infer_dtype(column) != "string":
        is_float = column.dtype.kind == "f"
        digits = np.finfo(f"f{column.dtype.itemsize}").nmant + 1 if is_float else 53
        # Spelling is slow, and times, truth values and fractions repeat.
        repeats = column.dtype.kind in "bM" or column.dtype == "float64"
        codes, values = pd.factorize(column) if repeats else (np.arange(len(column)), column)
        texts = pd.array([*(as_text(value, 2**digits) for value in values), ""], "str")
        column = pd.Series(texts[codes], column.index)
    texts = column.astype("str")
    return (texts.fillna("") if texts.hasnans else texts).str.strip()


def photo_ids(photos: pd.Series) -> pd.Series:
    """Spell Windows paths with forward slashes, so that one photo has one id everywhere."""
    has_any = photos.str.contains("\\", regex=False).any()  # Spares a copy of millions of rows.
    return photos.str.replace("\\", "/", regex=False) if has_any else photos


def clean_ids(ids: pd.Series, source: object) -> pd.Series:
    """Refuse a column of ids that has lost digits or swallowed other rows."""
    if ids.str.startswith('="').any():  # So written, an id keeps its zeros in a spreadsheet.
        ids = ids.str.replace('^="([^"]*)"$', r"\1", regex=True)
    problems = {
        "runs over several lines. Look for a stray quote": ids.str.contains("[\r\n]"),
        f"is longer than {LONGEST_ID:,} characters. Shorten it": ids.str.len() > LONGEST_ID,
        "is a number that a spreadsheet has rounded, or a float that has lost digits. Export the "
        "column again, as text": ids.str.fullmatch(_ROUNDED),
    }
    for problem, has_it in problems.items():
        if len(bad := ids[has_it]):
            raise InputError(
                f"{source}, {ids.index.name} {bad.index[0]}: the {ids.name} "
                f"{bad.iloc[0][:60]!r} {problem}."
            )
    return ids


def visible(texts: pd.Series) -> pd.Series:
    """Drop colour codes and invisible characters, and make each gap one space."""
    shown = texts.str.replace(_HIDDEN, "", regex=True)
    return shown.str.replace("[\\s\xa0]+", " ", regex=True).str.strip()


def warn_of_lookalikes(column: pd.Series, source: object) -> None:
    """Warn of ids that a person would take for one. They stay apart, since they may be two."""
    ids = column.drop_duplicates()
    folded = ids.copy()
    if len(missing := column[column.isin(ids[ids.str.fullmatch(_NO_ID)])]) > 1:
        log.warning(
            f"{source}: {len(missing):,} rows have the {column.name} {some(missing.unique())}, "
            f"which counts as a real {column.name}. If it stands for none, leave those cells blank."
        )
    if len(unusual := ids[ids.str.contains(r"[^ -~]|  |\.0+$")]):
        if len(hidden := unusual[unusual.str.contains(_HIDDEN)]):
            log.warning(
                f"{source}: {len(hidden):,} {column.name} ids hold an invisible character or a "
                f"colour code ({some(hidden)}). It counts as part of the id."
            )
        seen = visible(unusual.str.normalize("NFKC"))
        folded[unusual.index] = seen.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    folded = folded.str.lower()
    if len(alike := folded[folded.duplicated(keep=False)]):
        first, second = ids[alike.index[alike == alike.iloc[0]][:2]]
        log.warning(
            f"{source}: {len(alike):,} {column.name} ids differ from another only in case, spaces "
            f"or spelling, such as {first!a} and {second!a}. Each counts as its own "
            f"{column.name}: spell them alike if they are one."
        )


def match_id(asked: str, known: Container[str]) -> str:
    """Return an id as `known` spells it. One that it lacks only loses the spaces around it."""
    asked = asked.strip()
    if asked in known:
        return asked
    if asked.startswith(("'=", "'+", "'-", "'@")) and asked[1:] in known:
        return asked[1:]  # Our own CSV files guard these from being run as formulas.
    if re.fullmatch(_GROUPED, asked) and (digits := re.sub(r"\D", "", asked)) in known:
        return digits
    if _HEXADECIMAL.fullmatch(asked):
        return next((text for text in _as_exported(asked) if text in known), asked)
    if whole := _WHOLE.fullmatch(asked):
        # A column of numbers with a blank turns into floats, and 7.0 may once have been 007.
        number = whole[1]
        twin = number if whole[2] else f"{number}.0"
        if twin in known and not any(number.zfill(n + 1) in known for n in range(len(number), 20)):
            return twin
    return asked


def _as_exported(hexadecimal: str) -> list[str]:
    """Return the ways in which databases export one UUID, or one of MongoDB's ids."""
    if len(hexadecimal) == 24:
        return [f"ObjectId({hexadecimal})", f'ObjectId("{hexadecimal}")']
    value = uuid.UUID(hexadecimal)
    return [str(value), str(value).upper(), value.hex, value.hex.upper(), f"0x{value.hex.upper()}"]


def match_ids(asked: pd.Series, known: pd.Index, kind: str = "user") -> pd.Series:
    """Do as `match_id` for a column of any type, and warn where most of its ids are unknown."""
    ids = column_as_text(asked)
    distinct = pd.Index(ids[ids != ""].unique())
    if not len(missed := distinct[known.get_indexer(distinct) < 0]):
        return ids
    held = set(known.tolist())
    matches = {text: match_id(text, held) for text in missed.tolist()}
    unknown = [text for text, match in matches.items() if match not in held]
    if 2 * len(unknown) > len(distinct):
        log.warning(
            f"{len(unknown):,} of {len(distinct):,} {kind}s are unknown to the model "
            f"({some(unknown)}). Its own are spelt like {some(known)}."
        )
    return ids.map(matches).fillna(ids).astype("str")
