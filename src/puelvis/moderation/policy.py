"""Applies the site's policy: its conditions, its boost and its preference for newer photos."""

import logging
import re
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError, some, unknown_name
from puelvis.data.dataset import Dataset
from puelvis.io.dates import parse_dates
from puelvis.moderation.options import Policy
from puelvis.saved.model import SavedModel

log = logging.getLogger(__name__)

_CONDITION = re.compile(r"([^=<>]+?)\s*(!=|>=|<=|==?)\s*(.*)", re.DOTALL)
_SPELLINGS = {"true": "1", "false": "0"}
_MAX_HALF_LIVES = 6
_DAY = 86_400


def merged(older: Policy, flags: Policy) -> Policy:
    """Each flag that was given replaces the older value."""
    return Policy(**older.model_dump() | flags.given())


def verdicts(policy: Policy, dataset: Dataset) -> pd.DataFrame:
    """Return whether each photo of the dataset is `allowed`, its `boost` and its `time`."""
    found = pd.DataFrame({"allowed": _allowed(policy, dataset), "time": np.nan})
    for n, (name, _) in enumerate(policy.boosts):
        found[f"boost_{n}"] = _numbers(_column(dataset, name), "--boost-column")
    if policy.half_life:
        # A date in the future must not stay the newest for ever.
        found["time"] = np.minimum(_seconds(dataset.times), time.time())
    return found


def with_policy(model: SavedModel, policy: Policy, dataset: Dataset) -> SavedModel:
    """Judge the dataset's photos anew. Others keep their verdict, unless the policy has changed."""
    judged, catalogue = verdicts(policy, dataset), model.catalogue
    rows = dataset.photo_ids.get_indexer(catalogue["photo"])
    earlier = {name: catalogue[name].to_numpy() for name in ("allowed", "time")}
    held = {name: catalogue[f"boost_{n}"] for n, (name, _) in enumerate(model.policy.boosts)}
    earlier |= {f"boost_{n}": held.get(name, np.nan) for n, (name, _) in enumerate(policy.boosts)}
    catalogue = catalogue.drop(columns=catalogue.filter(regex=r"^boost_\d+$").columns)
    if policy.show_if != model.policy.show_if:
        earlier["allowed"] = np.full(len(rows), not policy.show_if)
        if policy.show_if and len(absent := catalogue["photo"][rows < 0]):
            log.warning(
                f"{len(absent):,} photos of the model are not in {dataset.name} ({some(absent)}), "
                "so the new conditions hide them until an update lists them."
            )
    columns = {
        name: np.where(rows >= 0, judged[name].to_numpy()[rows], earlier[name]) for name in earlier
    }
    if not columns["allowed"].any():
        log.warning(f"No photo meets --show-if {some(policy.show_if)}, so no list will show any.")
    return replace(model, catalogue=catalogue.assign(**columns), policy=policy)


def lifts(policy: Policy, catalogue: pd.DataFrame, item: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return what the boost and the age add to each photo, in standard deviations of its item."""
    boost = recency = pd.Series(0.0, catalogue.index)
    if policy.boost_column:
        # Counts have a long tail, in which one viral photo would leave all the others level.
        values = np.log1p(catalogue["boost_0"].abs()) * np.sign(catalogue["boost_0"])
        within = values.groupby(item)
        boost = (values - within.transform("mean")) / (within.transform("std", ddof=0) + 1e-9)
    if policy.half_life:
        age = (catalogue["time"].groupby(item).transform("max") - catalogue["time"]) / _DAY
        recency = -np.fmin(age / policy.half_life, _MAX_HALF_LIVES)  # Undated is oldest.
        recency -= recency.groupby(item).transform("mean")
    return boost.fillna(0).to_numpy(), recency.to_numpy()


def _allowed(policy: Policy, dataset: Dataset) -> BoolArray:
    """All conditions must hold, but several values of one column are alternatives."""
    needs: dict[object, BoolArray] = {}
    for text in policy.show_if:
        if not (parts := _CONDITION.fullmatch(text)):
            raise InputError(f"--show-if {text!r}: write COLUMN=VALUE, or use !=, >= or <=.")
        column, sign, value = _column(dataset, parts[1]), parts[2], parts[3]
        if sign == "!=":
            needs[text] = ~_equals(column, value)
        elif sign in (">=", "<="):
            values, bound = _comparable(column, value, text, dataset.date_order)
            needs[text] = values >= bound if sign == ">=" else values <= bound
        else:
            needs[column.name] = needs.get(column.name, False) | _equals(column, value)
    return np.logical_and.reduce([np.ones(len(dataset), bool), *needs.values()])


def _column(dataset: Dataset, name: str) -> pd.Series:
    table = dataset.columns
    if name not in table:
        table = pd.concat(
            [dataset.triads().drop(columns=table.columns, errors="ignore"), table], axis=1
        )
    headers = [header for header in table if header.casefold() == name.casefold()]
    if not headers:
        error = unknown_name(f"column of {dataset.name}:", name, table)
        raise InputError(f"The site's policy needs a column that the table lacks. {error}")
    return table[name if name in headers else headers[0]].astype("str").str.strip()


def _equals(column: pd.Series, value: str) -> BoolArray:
    """Case does not matter, nor how a tool spells a number or a truth: 1, 1.0 and True are one."""
    texts = pd.concat([column, pd.Series([value], dtype="str")]).str.lower()
    texts = texts.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).replace(_SPELLINGS)
    return (texts == texts.iloc[-1]).to_numpy()[:-1]


def _comparable(
    column: pd.Series, value: str, condition: str, date_order: str | None
) -> tuple[FloatArray, float]:
    """Return the column and the value as numbers, which they are, or else as times."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d.*", value):
        bound = parse_dates(pd.Series([value], dtype="str"), None)
        times = _seconds(parse_dates(column, date_order).to_numpy())
        # A bound without a time of day takes in the whole of its day.
        times = times // _DAY * _DAY if len(value) == len("2024-12-31") else times
        return times, _seconds(bound.to_numpy())[0]
    if not np.isfinite(number := pd.to_numeric(value, errors="coerce")):
        raise InputError(
            f"--show-if {condition!r}: compare with a number, or a date as 2024-12-31."
        )
    return _numbers(column, f"--show-if {condition!r}"), number


def _numbers(column: pd.Series, flag: str) -> FloatArray:
    """A blank gives NaN."""
    texts = column.str.lower().replace(_SPELLINGS)
    numbers = pd.to_numeric(texts.str.replace(r"^(-?\d+),(\d\d?)$", r"\1.\2", regex=True), "coerce")
    is_blank = texts.isin(["", "na", "n/a", "nan", "null", "none"])
    if len(wrong := column[~np.isfinite(numbers) & ~is_blank]):
        raise InputError(
            f"{flag}: the column {column.name!r} must hold numbers, not {some(wrong)}."
        )
    return numbers.to_numpy(float)


def _seconds(times: np.ndarray) -> FloatArray:
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
