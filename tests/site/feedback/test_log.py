"""The log of impressions and clicks, as files."""

import errno
import json
import lzma
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from puelvis.core.errors import InputError
from puelvis.site.feedback import log as logs
from puelvis.site.feedback.log import (
    COLUMNS,
    Impression,
    Log,
    expire_log,
    forget_in_log,
    prepare_log,
    read_log,
)

FOLDER = Path("log")
EVERYTHING = (*COLUMNS, "impression", "request", "options", "uploads")
PACKINGS = [".gz", ".bz2", ".xz", ".zst"]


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


def pack(path, packing):
    packed = path.with_name(path.name + packing)
    with lzma.open(packed, "wb") if packing == ".xz" else pa.output_stream(packed) as file:
        file.write(path.read_bytes())
    return packed


def is_ann(users):
    return (users == "ann").to_numpy()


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


def test_an_empty_log_has_no_rows():
    prepare_log(FOLDER)
    assert read_log(FOLDER, EVERYTHING).shape == (0, len(EVERYTHING))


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


@pytest.mark.parametrize("packing", PACKINGS)
def test_an_hour_that_is_there_plain_and_packed_counts_once(log, packing):
    once = read_log(FOLDER, EVERYTHING)
    for table in ("impressions", "requests", "events"):
        pack(the_file(table), packing)
    pd.testing.assert_frame_equal(read_log(FOLDER, EVERYTHING), once)


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_truncated_file_is_named(log, packing):
    packed = pack(the_file(), packing)
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(InputError, match=packed.name):
        read_log(FOLDER)


def test_among_many_files_the_damaged_one_is_named(log):
    for n in range(3):
        (FOLDER / f"impressions/{n}.jsonl").write_text('{"user": "a", "impression": "x"}\n')
    (FOLDER / "impressions/1.jsonl").write_text('{"user": ["a"]}\n')
    with pytest.raises(InputError, match=r"/1\.jsonl is damaged"):
        read_log(FOLDER)


def test_erasing_names_what_may_still_hold_rows_and_cleans_the_rest(log):
    plain = the_file()
    cut = pack(plain, ".gz")
    cut.write_bytes(cut.read_bytes()[:-20])
    others = [plain.with_suffix(".jsonl.zip"), FOLDER / "old.tar", FOLDER / "other/a.jsonl"]
    for path in [*others, FOLDER / "README.txt"]:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"PK")
    with pytest.raises(InputError, match="may still hold") as raised:
        forget_in_log(FOLDER, is_ann)
    named = {line.split(":")[0].strip() for line in str(raised.value).splitlines()[1:]}
    assert named == set(map(str, [cut, *others]))
    assert '"ann"' not in plain.read_text()


def test_a_file_in_another_encoding_is_named_and_not_erased(log):
    the_file().write_text(text := the_file().read_text(), encoding="utf-16")
    with pytest.raises(InputError, match=the_file().name):
        forget_in_log(FOLDER, is_ann)
    assert the_file().read_text("utf-16") == text


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_a_line_that_was_cut_off_is_erased_too(log, end):
    whole = the_file().read_bytes().splitlines(keepends=True)
    the_file().write_bytes(whole[-1] + whole[0][:-30] + end)
    assert forget_in_log(FOLDER, is_ann) == 0
    assert the_file().read_bytes() == whole[-1]


def test_a_file_that_was_copied_in_with_its_old_time_is_erased(log):
    plain, copy = the_file(), FOLDER / "impressions/other machine/old.jsonl"
    copy.parent.mkdir()
    plain.rename(copy)
    os.utime(copy, (0, 0))
    assert forget_in_log(FOLDER, is_ann, since=time.time() - 60) == 3


@pytest.mark.skipif(not hasattr(os, "getuid") or os.getuid(), reason="Only root has other owners.")
def test_erasing_as_root_leaves_the_log_writable_for_its_owner(log):
    (FOLDER / ".lock").unlink(missing_ok=True)
    for path in [FOLDER, *FOLDER.rglob("*")]:
        os.chown(path, 4321, 4321)
    forget_in_log(FOLDER, is_ann)
    assert all(p.stat().st_uid == 4321 or p.stat().st_mode & 0o002 for p in FOLDER.rglob("*"))


@pytest.mark.parametrize("packing", ["", *PACKINGS])
def test_a_forgotten_user_leaves_nothing_and_the_others_keep_all(log, packing):
    if packing:
        pack(plain := the_file(), packing)
        plain.unlink()
    assert forget_in_log(FOLDER, is_ann) == 3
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
    assert (len(list(FOLDER.glob("*/*"))), len(read_log(FOLDER))) == (7, 5)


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
