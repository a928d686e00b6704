"""Reads the site's policy off its table: which photos fail a condition, their boosts and dates."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.errors import InputError, log, some, unknown_name
from puelvis.data.dataset import Dataset
from puelvis.io.values import equals, numbers, parse_dates
from puelvis.site.model.model import Policy, SavedModel
from puelvis.site.model.record import Record, keys_of

_CONDITION = re.compile(r"([^=<>]+?)\s*(!=|>=|<=|==?)\s*(.*)", re.DOTALL)
_DAY = 86_400


def apply_conditions(
    record: Record, conditions: list[str], dataset: Dataset, others: pd.DataFrame | None = None
) -> Record:
    """Note the conditions in the record, and which of the dataset's photos fail them.

    Photos that the dataset lacks keep their verdict. New conditions also hide the `others`, the
    rows of a catalogue that they cannot be checked on.
    """
    lifted = [text for text in record.conditions if text not in conditions]
    added = [text for text in conditions if text not in record.conditions]
    record = record.undo("condition", keys_of(lifted)).decide("condition", keys_of(added), added)
    if not conditions:
        return record.undo("rejected", record.held("rejected").index)
    keys, failed = keys_of(dataset.photo_ids), failures(conditions, dataset, added)
    if (failed != "").all():
        log.warning(f"No photo meets --show-if {some(conditions)}, so no list will show any.")
    noted = record.held("rejected")["name"].reindex(keys).to_numpy(object)
    is_new = (failed != "") & (failed != noted)
    record = record.undo("rejected", keys[failed == ""])
    record = record.decide("rejected", keys[is_new], failed[is_new])
    if (added or lifted) and others is not None and len(others):
        log.warning(
            f"{dataset.name} lacks {len(others):,} of the model's photos "
            f"({some(others['photo'])}), so the new conditions hide them until an update has them."
        )
        return record.decide("rejected", others["key"])
    return record


def failures(conditions: list[str], dataset: Dataset, new: Sequence[str] = ()) -> np.ndarray:
    """Return the first condition that each photo fails, or "".

    All conditions must hold, but several values of one column are alternatives. A photo that
    the table lists several times fails if any of its rows does. `new` ones are checked for typos.
    """
    needs: dict[object, tuple[str, BoolArray]] = {}
    for text in conditions:
        if not (parts := _CONDITION.fullmatch(text)):
            raise InputError(f"--show-if {text!r}: write COLUMN=VALUE, or use !=, >= or <=.")
        column, sign, value = _column(dataset, dataset.all_rows, parts[1]), parts[2], parts[3]
        if sign in (">=", "<="):
            values, bound = _comparable(column, value, text, dataset.date_order)
            needs[text] = text, values >= bound if sign == ">=" else values <= bound
            continue
        if not (is_equal := equals(column, value)).any() and text in new:
            _check_spelling(text, value, column)
        if sign == "!=":
            needs[text] = text, ~is_equal
        elif earlier := needs.get(column.name):
            needs[column.name] = f"{earlier[0]} or {text}", earlier[1] | is_equal
        else:
            needs[column.name] = text, is_equal
    failed = np.full(len(dataset), "", object)
    for text, is_met in reversed(needs.values()):
        failed[dataset.all_rows.index[~is_met]] = text
    return failed


def _check_spelling(condition: str, value: str, column: pd.Series) -> None:
    """Refuse a typo. A value may also be yet to come, such as "unapproved" or "level3"."""
    problem = f"--show-if {condition!r}: {value!r} never occurs in the column {column.name!r}"
    present = column.value_counts().index
    spellings = {str(each).casefold(): each for each in present[:1000]}
    for near in get_close_matches(value.casefold(), spellings, cutoff=0.75):
        letters = {re.sub(r"\d", "", text) for text in (near, value.casefold())}
        if abs(len(near) - len(value)) <= 1 and len(letters) > 1:
            raise InputError(f"{problem}. Did you mean {spellings[near]!r}? Nothing was changed.")
    log.warning(f"{problem}, which holds {some(present, 5)}.")


def preferences(policy: Policy, dataset: Dataset) -> pd.DataFrame:
    """Return the `time` and each `boost_N` of the dataset's photos."""
    found = pd.DataFrame({"time": np.nan}, range(len(dataset)))
    for n, (name, _) in enumerate(policy.boosts):
        found[f"boost_{n}"] = numbers(_column(dataset, dataset.columns, name), "--boost-column")
    if policy.half_life:
        # A date in the future must not stay the newest for ever.
        found["time"] = np.minimum(_seconds(dataset.times), time.time())
    return found


def with_preferences(model: SavedModel, policy: Policy, dataset: Dataset) -> SavedModel:
    """Read the columns of the dataset's photos anew. Other photos keep their values."""
    catalogue, found = model.catalogue, preferences(policy, dataset)
    held = {name: catalogue[f"boost_{n}"] for n, (name, _) in enumerate(model.policy.boosts)}
    earlier = {f"boost_{n}": held.get(name, np.nan) for n, (name, _) in enumerate(policy.boosts)}
    rows = dataset.photo_ids.get_indexer(catalogue["photo"])
    columns = {
        name: np.where(rows >= 0, found[name].to_numpy()[rows], values)
        for name, values in (earlier | {"time": catalogue["time"]}).items()
    }
    unused = catalogue.filter(regex=r"^boost_\d+$").columns.difference(list(columns))
    return replace(model, catalogue=catalogue.drop(columns=unused).assign(**columns), policy=policy)


def _column(dataset: Dataset, table: pd.DataFrame, name: str) -> pd.Series:
    """`table` is indexed by the photos' numbers."""
    if name not in table:
        ids = dataset.triads().drop(columns=table.columns, errors="ignore")
        table = table.assign(**{n: ids[n].array[table.index] for n in ids})
    headers = [header for header in table if header.casefold() == name.casefold()]
    if not headers:
        error = unknown_name(f"column of {dataset.name}:", name, table)
        raise InputError(f"The site's policy needs a column that the table lacks. {error}")
    return table[name if name in headers else headers[0]]


def _comparable(
    column: pd.Series, value: str, condition: str, date_order: str | None
) -> tuple[FloatArray, float]:
    """Return the column and the value as numbers, which they are, or else as times."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d.*", value):
        bound = parse_dates(pd.Series([value], dtype="str"), None)
        times = _seconds(parse_dates(column.astype("str").str.strip(), date_order).to_numpy())
        # A bound without a time of day takes in the whole of its day.
        times = times // _DAY * _DAY if len(value) == len("2024-12-31") else times
        return times, _seconds(bound.to_numpy())[0]
    if not np.isfinite(number := pd.to_numeric(value, errors="coerce")):
        raise InputError(f"--show-if {condition!r}: compare with a number, or YYYY-MM-DD.")
    return numbers(column, f"--show-if {condition!r}"), number


def _seconds(times: np.ndarray) -> FloatArray:
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
