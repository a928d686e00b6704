"""Reads the usual spellings of dates, and refuses to guess between day and month."""

import logging
import warnings
from contextlib import suppress
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.errors import InputError

log = logging.getLogger(__name__)

_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})((?:[ ,T].*)?)$"
_NO_DATE = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "\\n", "0", "0000-00-00"]
_NUMBER = r"-?[0-9]+(?:[.,][0-9]+)?(?:[eE]\+?[0-9]+)?"
_LONGEST = 100
_UNIX_FROM = 1e8
_SPANISH = "ene feb mar abr may jun jul ago sep oct nov dic".split()  # noqa: SIM905
_ENGLISH = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
# Only the abbreviations that mean one thing: CST, IST and BST each mean several.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "WET": 0}
_ZONES |= {"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9}
_ZONES |= {"SGT": 8, "HKT": 8, "AEST": 10, "AEDT": 11, "BRT": -3}
_WITH_REGION = r"^(.*\d) ([A-Z][a-z]+/[\w/-]+)$"
_WRAPPED = r'^/Date\((-?\d+).*|^ISODate\("(.*)"\)$'
"""By .NET, and by MongoDB."""
_REWRITES = {
    # A zone's name after its offset, as JavaScript, Go and Java add it.
    r"([+-]\d\d:?\d\d|Z) ?(?:\(.*|\[.*|[A-Z]{3,5}$|[+-]\d+$)": r"\1",
    # The lenient parser would read GMT+9 as POSIX does: nine hours behind.
    r"(?i)(?:GMT|UTC) ?\+": "+",
    r"(?i)(?:GMT|UTC) ?-": "-",
    r"[ -](\d\d)\.(\d\d)\.(\d\d)(\.\d+|$| )": r" \1:\2:\3\4",  # Oracle and DB2.
    r"(\d:\d\d:\d\d):(\d{3})": r"\1.\2",  # SQL Server.
    **{rf" {zone}\b": f" {hours:+03}00" for zone, hours in _ZONES.items()},
    r"^(\d{4}):(\d\d):(\d\d)": r"\1-\2-\3",  # As cameras write it.
    r"^(\d{4})年(\d+)月(\d+)日": r"\1-\2-\3",
    # The lenient parser would take these for January, or for a day and a month the other way round.
    r"^\d{4}[-/.](?:0+|1[3-9]|[2-9]\d)[-/.].*|^0000.*": "",
    **{
        rf"(?i)^(\d+ )?(?:de )?{spanish}[a-z]*\.? (?:del? )?(\d{{4}})": rf"\1{english} \2"
        for spanish, english in zip(_SPANISH, _ENGLISH, strict=True)
    },
}


def parse_dates(texts: pd.Series, order: str | None, source: str = "The table") -> pd.Series:
    """Return UTC times, NaT where a row has no date. The index of `texts` numbers the lines."""
    if (uniform := _uniform(texts)) is not None:
        return uniform
    spelt = texts[~texts.str.lower().isin(_NO_DATE)].dropna().str.slice(0, _LONGEST)
    place = f"{source}, {texts.index.name or 'line'}"
    spelt = spelt.str.replace(_WRAPPED, r"\1\2", regex=True)
    distinct = spelt.drop_duplicates()
    is_number = distinct.str.fullmatch(_NUMBER)
    written = _year_first(distinct[~is_number], order, place)
    numbers = distinct[is_number].str.replace(",", ".").astype(float)
    read = pd.concat([_from_numbers(numbers), _from_words(written)])
    by_text = read.reindex(distinct.index).dt.tz_localize(None).set_axis(distinct)
    dates = by_text.reindex(spelt).set_axis(spelt.index).reindex(texts.index)

    unread, undated = spelt[dates[spelt.index].isna()], dates.index[dates.isna()]
    if 2 * len(unread) > len(spelt):
        raise InputError(
            f"{place} {unread.index[0]}: {unread.iloc[0]!r} is not a date. Write it as 2024-12-31."
        )
    if spelt.empty:
        raise InputError(f"{source} has no date in its date column. Fill it in.")
    if len(undated):
        line = (unread.index if len(unread) else undated)[0]
        log.warning(
            f"{place} {line}: {spelt.get(line, '')!r} is not a date. {len(undated):,} rows count "
            "as undated, and so as the oldest."
        )
    return dates


def _uniform(texts: pd.Series) -> pd.Series | None:
    """Read a column in one step if all of it is ISO 8601 or whole numbers, as a long log's is."""
    if texts.empty or texts.hasnans:
        return None
    for kind in (pyarrow.timestamp("us"), pyarrow.timestamp("us", "UTC"), pyarrow.int64()):
        with suppress(pyarrow.ArrowInvalid):
            pyarrow.array(texts[:100]).cast(kind)  # A cast that fails goes through every row first.
            values = pd.Series(np.asarray(pyarrow.array(texts).cast(kind)), texts.index)
            if values.dtype.kind == "M":
                return values if values.min().year > 0 else None
            dates = _from_numbers(values.astype(float)).dt.tz_localize(None)
            return dates.reindex(texts.index) if len(dates) == len(texts) == dates.count() else None
    return None


def _year_first(texts: pd.Series, order: str | None, place: str) -> pd.Series:
    """Rewrite 31/12/2024 as 2024-12-31, with one order of day and month for the whole column."""
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second = parts[0].astype(int), parts[1].astype(int)
    if order is None:
        telling = first.between(1, 31) & second.between(1, 31) & ((first <= 12) | (second <= 12))
        day_first, month_first = (first[telling] > 12).any(), (second[telling] > 12).any()
        if day_first == month_first and (unclear := telling & (first != second)).any():
            line = parts.index[unclear][0]
            raise InputError(
                f"{place} {line}: cannot tell the day from the month in {texts[line]!r}. "
                "Say which comes first with --date-order dmy or --date-order mdy."
            )
        order = "dmy" if day_first else "mdy"
    day, month = (parts[0], parts[1]) if order == "dmy" else (parts[1], parts[0])
    century = (parts[2] < "70").map({True: "20", False: "19"})
    year = parts[2].where(parts[2].str.len() == 4, century + parts[2])
    rewritten = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]
    return rewritten.reindex(texts.index).fillna(texts)


def _from_words(texts: pd.Series) -> pd.Series:
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # The lenient parser would put a date that lacks its year into this year.
    rest = texts[dates.isna() & texts.str.contains(r"\d{4}|\d[ -][A-Za-z]{3,9}[ -]\d\d")]
    for pattern, plain in _REWRITES.items():
        rest = rest.str.replace(pattern, plain, regex=True)
    local = rest.str.extract(_WITH_REGION)
    with warnings.catch_warnings(action="ignore"):
        lenient = pd.to_datetime(local[0].fillna(rest), format="mixed", utc=True, errors="coerce")
    lenient = lenient.dt.as_unit("us")
    for region, times in lenient.groupby(local[1]):
        lenient[times.index] = _from_region(times, str(region))
    return dates.fillna(lenient)


def _from_region(times: pd.Series, region: str) -> pd.Series:
    """Take times for those on the clocks of a region such as Asia/Tokyo."""
    if region not in available_timezones():
        return times.mask(times.notna())
    is_summer = [True] * len(times)  # Of the hour that comes twice.
    local = times.dt.tz_localize(None).dt.tz_localize(region, is_summer, "shift_forward")
    return local.dt.tz_convert("UTC")


def _from_numbers(numbers: pd.Series) -> pd.Series:
    """Tell years, two kinds of day number, 20241231 and Unix times apart by their size."""
    if numbers.abs().median() >= _UNIX_FROM:
        # Among Unix times, 86,400 is a camera whose clock was reset, and no day in 2136.
        numbers = numbers[numbers.abs() >= _UNIX_FROM]

    def within(low: float, high: float) -> pd.Series:
        return numbers[numbers.between(low, high)]

    def digits(values: pd.Series, layout: str) -> pd.Series:
        return pd.to_datetime(values.astype(int).astype(str), format=layout, errors="coerce")

    def unix(per_second: float) -> pd.Series:
        fitting = numbers[(numbers.abs() / per_second).between(_UNIX_FROM, 9e9)]
        return pd.to_datetime((fitting * (1e6 / per_second)).round().astype(int), unit="us")

    kinds = [
        digits(within(1900, 2200), "%Y"),
        pd.to_datetime(within(10_000, 99_999), unit="D", origin="1899-12-30").dt.round("ms"),
        pd.to_datetime(within(2.42e6, 2.5e6), unit="D", origin="julian").dt.round("s"),  # SQLite's.
        digits(within(19_000_101, 22_001_231), "%Y%m%d"),
        *(unix(per_second) for per_second in (1, 1e3, 1e6, 1e9)),
        digits(within(1.9e13, 2.2e13), "%Y%m%d%H%M%S"),
    ]
    return pd.concat([kind.dt.as_unit("us") for kind in kinds]).dt.tz_localize("UTC")
