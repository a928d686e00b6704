"""The log of impressions and clicks, as files."""

import errno
import gzip
import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from puelvis.core.errors import InputError
from puelvis.site.feedback import log as logs
from puelvis.site.feedback.log import (
    COLUMNS,
    MORE_COLUMNS,
    Impression,
    Log,
    expire_log,
    forget_in_log,
    prepare_log,
    read_log,
)

FOLDER = Path("log")
EVERYTHING = COLUMNS + MORE_COLUMNS


def shown(name, user="ann", position=1, **options):
    return Impression(name, user, "007", f'é "{name}"\n.jpg', position, 0.25, options)


@pytest.fixture
def log():
    log = Log(FOLDER)
    history = {"history": ["inn", {"item": "bar", "weight": 2}], "aspect": "1:1"}
    log.served([shown("a"), shown("b", position=2, aspect="16:9")], "g1", history)
    log.served([shown("c", "", None)], "g2", uploads=True)
    log.served([shown("d"), shown("e", "bob")], "g2", {"query": "cake"})
    log.clicked(["b", "b", "nobody's", "e"])
    log.flush()
    return log


def text():
    return "".join(path.read_text() for path in FOLDER.glob("*/*"))


def the_file(table="impressions"):
    (path,) = (FOLDER / table).iterdir()
    return path


@pytest.mark.parametrize("block", [100, 2**20])
def test_what_was_served_is_read_back_with_its_clicks(log, block, monkeypatch):
    monkeypatch.setattr(logs, "_BLOCK_BYTES", block)
    table = read_log(FOLDER, EVERYTHING)
    assert table["impression"].tolist() == list("abcde")
    assert table["clicked"].tolist() == [False, True, False, False, True]
    assert table["user"].tolist() == ["ann", "ann", "", "ann", "bob"]
    assert table["position"].tolist() == [1, 2, pd.NA, 1, 1]
    assert table["uploads"].tolist() == [False, False, True, False, False]
    assert pd.factorize(table["request"])[0].tolist() == [0, 0, 1, 2, 2]
    first = table.iloc[0]
    assert (first["item"], first["photo"], first["propensity"]) == ("007", 'é "a"\n.jpg', 0.25)
    assert abs(first["time"] - datetime.now(UTC)) < timedelta(hours=1)
    history = ["inn", {"item": "bar", "weight": 2}]
    assert list(map(json.loads, table["options"])) == [
        {"history": history, "aspect": "1:1"},
        {"history": history, "aspect": "16:9"},
        {},
        {"query": "cake"},
        {"query": "cake"},
    ]
    assert tuple(read_log(FOLDER).columns) == COLUMNS


def test_pandas_and_duckdb_read_the_same(log):
    rate = duckdb.sql(
        "select avg((impression in (select impression from 'log/events/*.jsonl'))::int) "
        "from 'log/impressions/*.jsonl'"
    )
    assert rate.fetchall()[0][0] == read_log(FOLDER)["clicked"].mean() == 0.4
    assert pd.read_json(the_file(), lines=True)["impression"].tolist() == list("abcde")


def test_a_late_click_counts_at_whichever_worker_it_arrives(log):
    other = Log(FOLDER)
    other.clicked(["a", "b"])
    other.flush()
    assert read_log(FOLDER)["clicked"].tolist() == [True, True, False, False, True]


def test_an_empty_log_has_no_rows_and_another_folder_is_refused():
    prepare_log(FOLDER)
    assert read_log(FOLDER, EVERYTHING).shape == (0, len(EVERYTHING))
    with pytest.raises(InputError, match="no log"):
        read_log(Path())


def test_a_line_that_a_kill_cut_short_is_passed_over_and_then_mended(log):
    whole = the_file().read_bytes()
    the_file().write_bytes(whole + whole[:50])
    assert len(read_log(FOLDER)) == 5
    prepare_log(FOLDER)
    assert the_file().read_bytes() == whole


def test_a_last_row_needs_no_newline(log):
    the_file().write_bytes(the_file().read_bytes().strip())
    prepare_log(FOLDER)
    assert len(read_log(FOLDER)) == 5
    assert forget_in_log(FOLDER, lambda users: (users == "bob").to_numpy()) == 1


def test_a_damaged_line_costs_only_itself(log, caplog):
    whole = the_file().read_bytes()
    the_file().write_bytes(b"\0" * 70 + whole)
    assert read_log(FOLDER, ["impression"])["impression"].tolist() == list("bcde")
    assert "1 damaged lines" in caplog.text


def test_rows_wait_for_a_full_disk_up_to_a_limit(log, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = text()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        patch.setattr(logs, "MAX_WAITING_BYTES", 300)
        for name in "fghi":
            log.served([shown(name)], "g3")
            with pytest.raises(OSError, match="No space"):
                log.flush()
        assert (text(), log.dropped) == (before, 2)
    log.flush()
    assert read_log(FOLDER, ["impression"])["impression"].tolist() == list("abcdefg")


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_forgotten_user_leaves_nothing_and_the_others_keep_all(log, is_compressed):
    if is_compressed:
        plain = the_file()
        plain.with_name(f"{plain.name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
    assert forget_in_log(FOLDER, lambda users: (users == "ann").to_numpy()) == 3
    log.served([shown("f", "bob")], "g3")
    log.flush()
    table = read_log(FOLDER, EVERYTHING).set_index("impression").sort_index()
    assert table["clicked"].to_dict() == {"c": False, "e": True, "f": False}
    assert table["options"].tolist() == ["{}", '{"query":"cake"}', "{}"]
    assert "history" not in the_file("requests").read_text()
    assert '"b"' not in the_file("events").read_text()


def test_files_expire_by_their_hour(log):
    for days in (1, 3):
        hour = datetime.now(UTC) - timedelta(days)
        for table in ("impressions", "events", "requests"):
            newest = max((FOLDER / table).iterdir())
            shutil.copy(newest, newest.with_name(f"{hour:%Y-%m-%dT%H}-0.jsonl"))
    (FOLDER / "events/0 notes.txt").touch()
    expire_log(FOLDER, 2)
    assert (len(list(FOLDER.glob("*/*"))), len(read_log(FOLDER))) == (7, 10)


def test_a_newer_format_is_refused(log):
    the_file().write_text(the_file().read_text().replace('"format":1', '"format":2'))
    with pytest.raises(InputError, match="Upgrade"):
        read_log(FOLDER)


def test_a_stored_log_of_format_1_opens():
    table = read_log(Path(__file__).parents[2] / "stored/log-1", EVERYTHING)
    columns = ["user", "item", "photo", "position", "propensity", "clicked", "uploads"]
    assert table[columns].to_numpy().tolist() == [
        ["ann", "inn", "inn/1.jpg", 1, 0.9, False, False],
        ["ann", "007", "é.jpg", 2, 0.05, True, False],
        ["", "inn", "inn/2.jpg", pd.NA, 1.0, False, True],
    ]
    history = ["bar", {"item": "inn", "weight": 2}]
    assert json.loads(table["options"][1]) == {"history": history, "explore": 0.1, "aspect": "1:1"}
