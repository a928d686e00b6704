"""Reads what a table's text means: blanks, numbers, truth values, lists and dates."""

import ast
import csv
import json
import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow
from pyarrow.compute import extract_regex
from pydantic import TypeAdapter, ValidationError

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.errors import InputError, log, some
from puelvis.io.ids import visible

DECIMAL = "decimal"
"""The key in a table's `attrs` of its decimal mark: "." or "," if the user gave it, or UNSURE."""
UNSURE = "unsure"
"""Of a table with semicolons or tabs, as spreadsheets write where 1.200 is twelve hundred."""
BLANKS = ["", "\\n", "#n/a", "na", "n/a", "<na>", "nan", "nat", "nil", "none", "null", "(null)"]
BLANKS += ["[null]", "undefined", "-"]

_TRUTH = TypeAdapter(bool)
_MARKS = {"good": "1", "bad": "0"}
_GAP = "[ '\u2019]"


def blanks(column: pd.Series) -> BoolArray:
    """Return which cells hold no value, however the program that wrote them says so."""
    return _fold(column).isin(BLANKS).to_numpy()


def truth(text: str) -> bool | None:
    """Return what t, no, TRUE or 0 means; None for text that is no truth value."""
    try:
        return _TRUTH.validate_python(re.sub(r"[.,]0+$", "", text.strip()))
    except ValidationError:
        return None


def equals(column: pd.Series, value: str) -> BoolArray:
    """Compare whatever the case and the spelling: 1, 1.0, true, t and yes are one value."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    cells, asked = _plain(pd.Series(distinct)), _plain(pd.Series([value])).iloc[0]
    if (meant := truth(asked)) is None:
        truths = [truth(cell) for cell in cells if cell]
        if asked.isalpha() and {True, False} == set(truths):
            raise InputError(
                f"The column {column.name!r} holds only true and false, and {value!r} is neither."
            )
        return (cells == asked).to_numpy()[codes]
    if cells.isin(["-1", "0", ""]).all():
        cells = cells.replace("-1", "1")  # Access writes true so.
    digits = _truths_as_digits(cells)
    words = cells[~digits.str.fullmatch(r"[-\d.,]*") & ~cells.isin(BLANKS)]
    if words.empty:
        return (digits == str(int(meant))).to_numpy()[codes]
    # Among other words, as in a column of languages or sizes, "no" and "f" are only themselves.
    if asked in ("true", "false") or not (cells == asked).any():
        raise InputError(
            f"The column {column.name!r} holds {some(words)}, which is neither true nor false. "
            f"Spell its values so, or name one as the column spells it, in place of {value!r}."
        )
    return (cells == asked).to_numpy()[codes]


def numbers(column: pd.Series, source: object) -> FloatArray:
    """Return a column's numbers: NaN for a blank, and 1 or 0 for a truth value, `good` or `bad`."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        _refuse(column[np.isinf(values)], source, "must hold numbers, not {}.")
        return values
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    spelt = column.drop_duplicates()
    texts = _truths_as_digits(_fold(spelt)).replace(_MARKS).str.replace("\u2212", "-")
    is_blank = texts.isin(BLANKS).to_numpy()
    mark = column.attrs.get(DECIMAL)
    marks = [mark] if mark in (".", ",") else [".", ","]
    readings = [_with_mark(texts, each) for each in marks]
    counts = [np.isfinite(reading).sum() for reading in readings]
    values = readings[np.argmax(counts)]
    _refuse(spelt[~np.isfinite(values) & ~is_blank], source, "must hold numbers, not {}.")
    # 1.200 reads both ways, unless another value of the column, such as 0.5, rules one out.
    if counts[0] == counts[-1] and not _has_points(texts, mark):
        _refuse(
            spelt[(readings[0] != readings[-1]) & ~is_blank],
            source,
            "holds {}, which is ambiguous: it may be a fraction, or have a thousands separator. "
            "Name the decimal mark with --decimal . or --decimal ,",
        )
    return values[codes]


def split_list(cell: str) -> list[Any]:
    """Return the values of a cell that holds several: ["a", "b"], {a,b}, a|b, a;b or a, b."""
    cell = cell.strip()
    if cell.lower() in BLANKS:
        return []
    if cell[0] + cell[-1] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            found = json.loads(cell)
            return found if isinstance(found, list) else [found] if found else []
        # As pandas writes a list, and an array, whose values have no commas between them.
        if cell.startswith(("['", "[{'")):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return list(ast.literal_eval(re.sub(r"(?<!, )'\s+'", "', '", cell)))
        if re.fullmatch(r"\[[\d\s]+\]", cell):
            return cell[1:-1].split()
        cell = cell[1:-1]
    if re.match("https?://", cell, re.IGNORECASE):  # A URL may hold commas of its own.
        return re.split(r"(?i)[\s,;|]+(?=https?://)", cell)
    mark = next((mark for mark in "|;" if mark in cell), ",")
    values = next(csv.reader([" ".join(cell.splitlines())], delimiter=mark, skipinitialspace=True))
    return [value.strip() for value in values if value.strip()]


def _fold(column: pd.Series) -> pd.Series:
    texts = column.astype("str").fillna("").str.strip().str.lower()
    if (unusual := texts.str.contains("[^ -~]")).any():
        # MySQL writes a BIT as a byte.
        spelt = texts[unusual].replace({"\0": "0", "\x01": "1"}).str.normalize("NFKC")
        texts = texts.mask(unusual, visible(spelt))
    return texts


def _truths_as_digits(texts: pd.Series) -> pd.Series:
    words = {word: truth(word) for word in texts[texts.str.fullmatch("[a-z]{1,5}")].unique()}
    return texts.replace({word: str(int(bit)) for word, bit in words.items() if bit is not None})


def _plain(column: pd.Series) -> pd.Series:
    texts = _fold(column).str.replace(r"^(-?\d+)(?:\.0+|,00?)$", r"\1", regex=True)
    # Not "none" or "n/a", which a site may well use as a status.
    return texts.replace(["\\n", "null", "nan"], "")


def _with_mark(texts: pd.Series, decimal: str) -> FloatArray:
    """Read numbers that have this decimal mark. One that cannot have it gives NaN."""
    thousands = "," if decimal == "." else "."
    separator = f"(?:[{thousands}]|{_GAP})"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    number = f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?{_GAP}?%?"
    digits = texts.where(texts.str.fullmatch(number)).str.replace(f"{separator}|%", "", regex=True)
    values = digits.str.replace(decimal, ".").astype("float64[pyarrow]")
    return values.to_numpy(float, na_value=np.nan) / np.where(texts.str.endswith("%"), 100, 1)


def _has_points(texts: pd.Series, mark: str | None) -> bool:
    """Whether nothing speaks against a decimal point, which programs write in any country."""
    # Whatever writes 15 without decimals would not write 1.2 as 1.200.
    is_grouped = texts.str.fullmatch(r".*\.\d\d0").any() and texts.str.fullmatch(r"-?\d+").any()
    return not (mark == UNSURE or is_grouped or texts.str.contains(",").any())


def _refuse(cells: pd.Series, source: object, problem: str) -> None:
    if len(cells):
        place = f", {cells.index.name} {cells.index[0]}" if cells.index.name else ""
        value = repr(str(cells.iloc[0])[:60])
        raise InputError(f"{source}{place}: the column {cells.name!r} {problem.format(value)}")


_ORDERS = {
    "dmy": ["%d %m %Y", "%d %m %y"],
    "mdy": ["%m %d %Y", "%m %d %y"],
    "ymd": ["%y %m %d"],
}
_YEAR_FIRST = "%Y %m %d"
_CLEAR_FORMATS = [_YEAR_FIRST, "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y"]
_SPANISH_MONTHS = {"ene": "jan", "abr": "apr", "ago": "aug", "dic": "dec"}
_FILLERS = r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|del?|of)\b|(?<=\d)(?:st|nd|rd|th)\b"
_CLOCK = (
    r"[ T-](?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?\s*(?P<half>[AaPp][Mm]\b)?\s*"
    # JavaScript, Go and Java add the zone's name to its offset.
    r"(?:(?:GMT|UTC)? ?(?P<offset>[+-]\d\d?(?::?\d\d)?|Z)(?: ?[(\[].*| [A-Z]{3,5}$| [+-]\d+$)?"
    r"|(?P<zone>[A-Z][\w/-]+))?"
)
# Only the abbreviations that mean one thing: CST, IST and BST each mean several.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "BRT": -3}
_ZONES |= {"MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_NUMBER = r"-?[0-9]+(?:[.,][0-9]+)?(?:[eE]\+?[0-9]+)?"
_LIKE_A_DATE = r"\d{4}|\d[ ./-]\w+[ ./-]\d"


def parse_dates(texts: pd.Series, order: str | None, source: str = "The table") -> pd.Series:
    """Return UTC times, NaT where a row has no date. The index of `texts` numbers the lines."""
    if (iso := _cast(texts)) is not None:
        return iso
    place, lines = f"{source}, {texts.index.name or 'line'}", texts.index
    texts = texts.astype("str").reset_index(drop=True)
    spelt = texts[~blanks(texts) & (texts != "0")].str.slice(0, 100).str.normalize("NFKC")
    if spelt.empty:
        raise InputError(f"{source} has no date in its date column. Fill it in.")
    codes, _ = pd.factorize(spelt)
    distinct = spelt.drop_duplicates()
    if distinct.str.fullmatch(_NUMBER).mean() > 0.5:
        read, is_junk = _read_numbers(distinct)
    else:
        read, is_junk = _read_words(distinct, order, source)
    dates = read.take(codes).set_axis(spelt.index)

    # A few impossible dates are common. Any other that we cannot read may be a real one.
    unread = spelt[dates.isna()]
    refused = unread if 2 * len(unread) > len(spelt) else unread[~is_junk[codes[dates.isna()]]]
    if len(refused):
        raise InputError(
            f"{place} {lines[refused.index[0]]}: {refused.iloc[0]!r} is not a date, or not in the "
            "format of the others. Write them all as 2024-12-31 or 2024-12-31 23:59+01:00."
        )
    dates = dates.reindex(texts.index)
    if len(undated := texts[dates.isna()].fillna("")):
        log.warning(
            f"{place} {lines[undated.index[0]]}: {undated.iloc[0][:100]!r} is not a date. "
            f"{len(undated):,} rows count as undated, and so as the oldest."
        )
    return dates.set_axis(lines)


def _cast(texts: pd.Series) -> pd.Series | None:
    """Read a column in one step if all of it is ISO 8601 or whole numbers, as a long log's is."""
    if texts.empty or texts.hasnans:
        return None
    for kind in (pyarrow.timestamp("us"), pyarrow.timestamp("us", "UTC"), pyarrow.int64()):
        with suppress(pyarrow.ArrowInvalid):
            pyarrow.array(texts[:100]).cast(kind)  # A cast that fails goes through every row first.
            values = pd.Series(np.asarray(pyarrow.array(texts).cast(kind)))
            dates = values if values.dtype.kind == "M" else _from_numbers(values.astype(float))
            return None if dates.hasnans or dates.min().year < 1 else dates.set_axis(texts.index)
    return None


def _read_numbers(texts: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Return the dates, and which texts are surely none."""
    numbers = texts.where(texts.str.fullmatch(_NUMBER)).str.replace(",", ".").astype(float)
    # Among Unix times, 86,400 is a camera whose clock was reset.
    is_reset = numbers.abs().lt(1e8) & (numbers.abs().median() >= 1e8)
    return _from_numbers(numbers), (is_reset | ~texts.str.contains(_LIKE_A_DATE)).to_numpy()


def _from_numbers(numbers: pd.Series) -> pd.Series:
    """Tell years, 20241231, a spreadsheet's day numbers and Unix times apart by their size."""
    size = numbers.abs().median()
    layouts = {(1900, 2200): "%Y", (1.9e7, 2.2e7): "%Y%m%d", (1.9e13, 2.2e13): "%Y%m%d%H%M%S"}
    if ranges := [(low, high) for low, high in layouts if low <= size <= high]:
        digits = numbers[numbers.between(*ranges[0])].astype(int).astype(str)
        dates = pd.to_datetime(digits, format=layouts[ranges[0]], errors="coerce")
    elif size < 1e8:
        days = numbers[numbers.between(10_000, 99_999)]
        dates = pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("ms")
    else:
        per_second = next((unit for unit in (1, 1e3, 1e6) if size < 9e9 * unit), 1e9)
        unix = numbers[(numbers.abs() / per_second).between(1e8, 9e9)]
        dates = pd.to_datetime((unix * (1e6 / per_second)).round().astype(int), unit="us")
    return dates.dt.as_unit("us").reindex(numbers.index)


def _read_words(texts: pd.Series, order: str | None, source: str) -> tuple[pd.Series, np.ndarray]:
    """Return the dates, and which texts are surely none."""
    is_iso = texts.str.match(r"[1-9]\d{3}-\d\d")
    iso = pd.to_datetime(texts.where(is_iso), format="ISO8601", utc=True, errors="coerce")
    dates = iso.dt.tz_localize(None).dt.as_unit("us")
    rest = texts[dates.isna()]
    codes, spellings = pd.factorize(rest.str.replace(_CLOCK, " ", regex=True))
    days = _day_words(pd.Series(spellings))
    orders = [_ORDERS[order]] if order else _ORDERS.values()
    formats = [*_CLEAR_FORMATS, *(each for pair in orders for each in pair)]
    readings = pd.DataFrame({f: pd.to_datetime(days, format=f, errors="coerce") for f in formats})
    is_impossible = days.str.fullmatch(r"\d+ \d+ \d+") & readings.isna().all(axis="columns")
    readings = readings.take(codes).set_axis(rest.index)
    counts = readings.count()
    counts[_YEAR_FIRST] += dates.count()
    best = readings[counts.index[counts == counts.max()]]
    if len(unclear := best.index[best.max(axis="columns") > best.min(axis="columns")]):
        raise InputError(
            f"{source}: cannot tell the day, the month and the year apart in "
            f"{texts[unclear[0]]!r}. Give their order with --date-order dmy, mdy or ymd."
        )
    if dates.count() and best.columns[0] != _YEAR_FIRST:
        dates[:] = pd.NaT
    dates[rest.index] = _add_clock(best.iloc[:, 0].dt.as_unit("us"), rest)
    is_junk = ~rest.str.contains(_LIKE_A_DATE) | is_impossible.to_numpy()[codes]
    return dates, is_junk.reindex(texts.index, fill_value=False).to_numpy()


def _day_words(texts: pd.Series) -> pd.Series:
    """Reduce "Monday, 25th March 2024" to "25 mar 2024"."""
    words = texts.str.lower().str.replace(_FILLERS, " ", regex=True)
    words = words.str.replace(r"([a-z]{3})[a-z]+", r"\1", regex=True)
    words = words.str.replace(r"[\s,./:年月日-]+", " ", regex=True).str.strip()
    return words.replace(_SPANISH_MONTHS, regex=True)


def _add_clock(days: pd.Series, texts: pd.Series) -> pd.Series:
    """Add the time of day that each text gives, and turn its zone into UTC."""
    clock = pd.Series(pd.arrays.ArrowExtensionArray(extract_regex(pyarrow.array(texts), _CLOCK)))
    clock = clock.struct.explode().astype("str").fillna("").set_axis(texts.index)
    hour, minute = (("0" + clock[name]).astype(float) for name in ("hour", "minute"))
    second = ("0" + clock["second"] + "." + clock["fraction"]).astype(float)
    half = clock["half"].str.lower()
    hour = hour.where(half == "", hour % 12 + 12 * (half == "pm"))
    seconds, zones = 3600 * hour + 60 * minute + second, clock["offset"] + clock["zone"]
    is_valid = (hour < 24) & (minute < 60) & (second < 61)
    times = days + pd.to_timedelta(seconds.where(is_valid), unit="s").dt.as_unit("us")
    for name, local in times.groupby(zones.mask(zones == "")):
        if zone := _find_zone(str(name)):
            is_summer = [True] * len(local)  # Of the hour that comes twice.
            zoned = local.dt.tz_localize(zone, is_summer, "shift_forward")
            times[local.index] = zoned.dt.tz_convert(None)
        else:
            times[local.index] = pd.NaT
    return times


def _find_zone(name: str) -> tzinfo | None:
    if name in _ZONES:
        return timezone(timedelta(hours=_ZONES[name]))
    with suppress(KeyError, ValueError, OSError):
        if offset := re.fullmatch(r"([+-])(\d\d??):?(\d\d)?", name):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(shift if offset[1] == "+" else -shift)
        return ZoneInfo(name) if "/" in name else None
    return None
