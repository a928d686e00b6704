"""Reads a column of dates in one format, and refuses to guess where two formats fit."""

import re
from contextlib import suppress
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow
from pyarrow.compute import extract_regex

from puelvis.core.errors import InputError, log
from puelvis.io.values import blanks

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
