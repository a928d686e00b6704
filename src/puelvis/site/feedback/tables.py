"""Reads a table of feedback. Its columns say whether it holds marks, choices or clicks."""

import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.core.errors import InputError, some
from puelvis.io.dates import parse_dates
from puelvis.io.files import as_path
from puelvis.io.frames import is_frame
from puelvis.io.options import TableOptions
from puelvis.io.tables import read_table
from puelvis.site.feedback.log import is_log, read_log
from puelvis.site.model.record import keys_of

log = logging.getLogger(__name__)

Kind = Literal["marks", "choices", "impressions", "totals"]

COLUMNS: dict[Kind, tuple[str, ...]] = {
    "choices": ("winner", "loser"),
    "impressions": ("photo", "clicked"),
    "totals": ("photo", "impressions", "clicks"),
    "marks": ("photo", "rating"),
}
"""The first that a table has counts. An export of clicks may well carry a place's rating."""
_NUMBERS = ("rating", "count", "clicked", "propensity", "impressions", "clicks")


@dataclass(frozen=True)
class FeedbackTable:
    kind: Kind
    rows: pd.DataFrame
    """All have the categoricals `photo` and `user`, which is "" for nobody, and a `count`.

    Marks add the rating as `value`. Choices add the `loser`, and `photo` is the winner. Impressions
    and totals add the clicks as `value`, and perhaps `propensity`, `position`, `time` and the
    JSON of the request's `options`.
    """
    source: str = "The feedback"

    @property
    def is_clicks(self) -> bool:
        return self.kind in ("impressions", "totals")

    @property
    def size(self) -> int:
        return round(self.rows["count"].to_numpy().sum(dtype=float))

    @property
    def unit(self) -> str:
        return "impressions" if self.is_clicks else self.kind

    def keys(self, column: str = "photo") -> IntArray:
        """Hash each row's id, as the catalogue's `key` does."""
        ids = self.rows[column].cat
        return keys_of(ids.categories)[ids.codes]


def read_feedback(
    source: Any, table_options: TableOptions | None = None, *, requests: bool = False
) -> FeedbackTable:
    """Read a table's file, a frame, or the folder of `serve --log`, perhaps with its `requests`."""
    options = table_options or TableOptions()
    if isinstance(source, str | PathLike):
        source = as_path(source)
    elif not is_frame(source):
        raise InputError(f"Give the feedback as a path or a frame, not {type(source).__name__}.")
    name = str(source) if isinstance(source, Path) else "The frame"
    if isinstance(source, Path) and is_log(source):
        columns = ["photo", "user", "clicked", "propensity", "position", "time"]
        table = read_log(source, columns + ["options"] * requests)
    else:
        optional = ["user", "count", "propensity", "position", "time"]
        sets = list(COLUMNS.values())
        table = read_table(
            source, [], optional, options, one_of=sets, numeric=_NUMBERS, compact=True
        )
    kinds = [kind for kind, columns in COLUMNS.items() if set(columns) <= set(table.columns)]
    if len(kinds) > 1:
        log.warning(f"{name} is read as {kinds[0]}, though it has the columns of {kinds[1]} too.")
    rows = _rows(_filled(table, kinds[0], name), kinds[0], name, options)
    del table
    pa.default_memory_pool().release_unused()  # Or a large log's text would stay, unused.
    if rows.empty:
        raise InputError(f"{name} holds no {kinds[0]}.")
    return FeedbackTable(kinds[0], rows.reset_index(drop=True), name)


def _filled(table: pd.DataFrame, kind: Kind, source: str) -> pd.DataFrame:
    """Leave out the rows that say nothing. A blank click is none, as after a left join."""
    for name in {"clicked", "clicks"}.intersection(COLUMNS[kind]):
        if len(table) and table[name].isna().all():
            raise InputError(f"{source}: the column {name!r} is blank in every row. Fill it in.")
        table = table.fillna({name: 0})
    is_blank = np.logical_or.reduce(
        [table[name].isna() if name in _NUMBERS else table[name] == "" for name in COLUMNS[kind]]
    )
    if not is_blank.any():
        return table
    log.warning(
        f"{source}, {table.index.name} {table.index[is_blank][0]}: left out {is_blank.sum():,} "
        f"rows with a blank among {some(COLUMNS[kind])}."
    )
    return table[~is_blank]


def _rows(table: pd.DataFrame, kind: Kind, source: str, options: TableOptions) -> pd.DataFrame:
    def checked(name: str, low: float, high: float | FloatArray, rule: str) -> pd.Series:
        values = table[name]
        if len(wrong := values[(values < low) | (values > high)]):
            raise InputError(
                f"{source}, {table.index.name or 'row'} {wrong.index[0]}: {name} is "
                f"{wrong.iloc[0]:g}, and must be {rule}."
            )
        return values

    one = np.float32(1)
    photo = table["winner" if kind == "choices" else "photo"].astype("category")
    rows = pd.DataFrame({"photo": photo, "count": one})
    nobody = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), pd.Index([""], dtype="str"))
    rows["user"] = table["user"].astype("category") if "user" in table else nobody
    if kind == "marks":
        return rows.assign(value=checked("rating", -1e15, 1e15, "an ordinary number"))
    if kind == "choices":
        count = checked("count", 0, 1e15, "0 or more").fillna(1) if "count" in table else one
        rows = rows.assign(loser=table["loser"].astype("category"), count=count)
        differ = table["winner"].astype("str") != table["loser"].astype("str")
        return rows[(rows["count"] > 0) & differ]
    if "position" in table:
        rows["position"] = pd.factorize(table["position"], use_na_sentinel=False)[0].astype("i4")
    if "options" in table:
        rows["options"] = table["options"]
    if "time" in table:
        rows["time"] = _seconds(table["time"], source, options)
    if kind == "totals":
        rows["count"] = checked("impressions", 0, 1e15, "0 or more")
        rows["value"] = checked("clicks", 0, rows["count"], "from 0 to the row's impressions")
        return rows[rows["count"] > 0]
    rows["value"] = checked("clicked", 0, 1, "0 or 1").astype(np.float32)
    if "propensity" in table and table["propensity"].notna().any():
        rows["propensity"] = checked("propensity", 1e-12, 1 + 1e-6, "above 0 and at most 1")
    return rows


def _seconds(times: pd.Series, source: str, options: TableOptions) -> pd.Series:
    if times.dtype == "str":
        if (times == "").all():
            return pd.Series(np.nan, times.index)
        times = parse_dates(times, options.date_order, source)
    return (times.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()
