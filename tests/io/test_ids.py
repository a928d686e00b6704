"""Ids that a tool has damaged are refused, matched or warned of, and never merged in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from puelvis import InputError
from puelvis.data.triads import read_triads
from puelvis.io.ids import match_id, match_ids
from puelvis.io.tables import TableOptions

SAVERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}
LONG = 123456789012345678 + np.arange(2)


def users_read(users, form="csv"):
    source = pd.DataFrame({"item": "i", "photo": [f"p{n}" for n in range(len(users))]})
    source["user"] = users
    if form != "frame":
        SAVERS[form](source, Path(f"t.{form}"))
        source = Path(f"t.{form}")
    return read_triads(source, TableOptions())[0]["user"].tolist()


@pytest.mark.parametrize("form", [*SAVERS, "frame"])
def test_long_ids_stored_as_floats_are_refused(form):
    with pytest.raises(InputError, match="lost digits"):
        users_read(LONG.astype(float), form)
    assert users_read(LONG.astype(str), form) == [str(n) for n in LONG]


@pytest.mark.parametrize("form", ["parquet", "frame"])
def test_typed_ids_keep_every_digit(form):
    assert users_read(pd.array([*LONG, None], "Int64"), form) == [str(n) for n in LONG]
    assert users_read(pd.Categorical([*LONG, None]), form) == [str(n) for n in LONG]
    assert users_read([101.0, None, 2.0**53 - 1], form) == ["101", "9007199254740991"]
    with pytest.raises(InputError, match="lost digits"):
        users_read(np.float32([16_777_217]), form)


@pytest.mark.parametrize(
    "number", ["1e+17", "1.2E+15", "1E+11", "1.001E+03", "1.23457e+07", "1.5E17", f"{LONG[0]}.0"]
)
def test_rounded_spellings_are_refused(number):
    with pytest.raises(InputError, match="line 3: the user"):
        users_read(["a", number])


def test_exact_spellings_are_kept():
    assert users_read(["12e45", "1e+05", "101.0"]) == ["12e45", "1e+05", "101.0"]


@pytest.mark.parametrize(
    "users",
    [
        ["Ann Lee", "Ann\xa0Lee"],
        ["ann", "Ann"],
        ["Jos\xe9", "Jose\u0301"],
        ["ann\x01", "ann"],
        ["ann", "\x1b[32mann\x1b[0m"],
        ["ann", "ann\u200b"],
        ["101", "101.0"],
    ],
)
def test_lookalikes_stay_two_with_a_warning(users, caplog):
    assert users_read(users) == users
    assert f"such as {users[0]!a} and {users[1]!a}" in caplog.text


def test_odd_ids_are_warned_of_even_without_a_twin(caplog):
    users_read(["007", "7", "José", "Jose"])
    assert not caplog.text
    users_read(["ann\x1b[0m"])
    assert "colour code" in caplog.text


KNOWN = ["101", "7", "007", "5.0", "8", "8.0", "=a", "1001", "12345678901234568"]
MATCHES = {
    " 101\xa0": "101",
    "101.0": "101",
    "5": "5.0",
    "8.0": "8.0",
    "7.0": "7.0",
    "'=a": "=a",
    "1,001": "1001",
    "12345678901234568.0": "12345678901234568.0",
    "new ": "new",
    "": "",
}


def test_asked_ids_match_only_where_that_is_unambiguous(caplog):
    assert {asked: match_id(asked, set(KNOWN)) for asked in MATCHES} == MATCHES
    assert match_ids(pd.Series(list(MATCHES)), pd.Index(KNOWN)).tolist() == [*MATCHES.values()]
    assert not caplog.text
    asked = pd.Series([101, None, 3, 4], index=[9, 9, 1, 0])
    assert match_ids(asked, pd.Index(KNOWN)).tolist() == ["101", "", "3", "4"]
    assert "2 of 3 users are unknown" in caplog.text
