"""Reads the usual spellings of dates, and refuses to guess between day and month."""

import warnings

import pandas as pd

from puelvis.core.errors import InputError

_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})((?:[ ,T].*)?)$"
_NO_DATE = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "\\n"]
_NUMBER = r"\d+(?:[.,]\d+)?"


def parse_dates(texts: pd.Series, order: str | None) -> pd.Series:
    """Return UTC times, NaT where blank. The index of `texts` holds the line numbers."""
    spelt = texts.where(~texts.str.casefold().isin(_NO_DATE)).dropna()
    is_number = spelt.str.fullmatch(_NUMBER)
    written = _year_first(spelt[~is_number], order)
    dates = pd.concat([_from_numbers(spelt[is_number]), _from_words(written)])
    if len(unread := spelt[dates.reindex(spelt.index).isna()]):
        raise InputError(
            f"line {unread.index[0]}: {unread.iloc[0]!r} is not a date. Write it as 2024-12-31."
        )
    return dates.reindex(texts.index).dt.tz_localize(None)


def _year_first(texts: pd.Series, order: str | None) -> pd.Series:
    """Rewrite 31/12/2024 as 2024-12-31, with one order of day and month for the whole column."""
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second = parts[0].astype(int), parts[1].astype(int)
    if order is None:
        day_first, month_first = (first > 12).any(), (second > 12).any()
        if day_first == month_first and (first != second).any():
            line = parts.index[first != second][0]
            raise InputError(
                f"line {line}: cannot tell the day from the month in {texts[line]!r}. "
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
    with warnings.catch_warnings(action="ignore"):
        lenient = pd.to_datetime(rest, format="mixed", utc=True, errors="coerce")
    return dates.fillna(lenient.dt.as_unit("us"))


def _from_numbers(texts: pd.Series) -> pd.Series:
    """Tell years, a spreadsheet's day numbers, 20241231 and Unix times apart by their size."""
    numbers = texts.str.replace(",", ".").astype(float)

    def within(low: float, high: float) -> pd.Series:
        return numbers[numbers.between(low, high)]

    def digits(values: pd.Series, layout: str) -> pd.Series:
        return pd.to_datetime(values.astype(int).astype(str), format=layout, errors="coerce")

    kinds = [
        digits(within(1900, 2200), "%Y"),
        pd.to_datetime(within(10_000, 99_999), unit="D", origin="1899-12-30"),
        digits(within(19_000_101, 22_001_231), "%Y%m%d"),
        pd.to_datetime(within(1e8, 9e9), unit="s"),
        pd.to_datetime(within(1e11, 9e12), unit="ms"),
        digits(within(1.9e13, 2.2e13), "%Y%m%d%H%M%S"),
    ]
    return pd.concat([kind.dt.as_unit("us") for kind in kinds]).dt.tz_localize("UTC")
