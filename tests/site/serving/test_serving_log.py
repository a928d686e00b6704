"""`serve --log` and POST /events."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pandas as pd
import pytest
from servers import ask, base64_of, client_of, encode_by_colour, png, sample, started, until

from puelvis.api.edit import forget_user
from puelvis.site.feedback.log import COLUMNS, read_log
from puelvis.site.serving.options import ServerOptions
from puelvis.site.serving.state import Impressions

LOG = Path("log")
TOKEN = {"Authorization": "Bearer sesame"}


@pytest.fixture
def model(saved_models):
    return Path(shutil.copytree(saved_models("taste"), "model"))


@pytest.fixture
def page(city):
    return {"user": city.user_ids[0], "pairs": [{"item": item} for item in city.item_ids[:3]]}


def click(impression):
    return {"impression": impression, "event": "click"}


def logged():
    return read_log(LOG, (*COLUMNS, "impression", "request", "options", "uploads"))


def text():
    return "".join(path.read_text() for path in LOG.glob("*/*.jsonl"))


def test_the_log_holds_what_was_answered_and_can_replay_it(model, page, city):
    page["pairs"][1:1] = [{"item": "nowhere"}, {"item": city.item_ids[5], "position": 40, "k": 1}]
    page |= {"explore": 0.5, "seed": "s", "history": [{"item": city.item_ids[4], "weight": 2}]}
    with client_of(model, log=LOG) as client:
        answer = client.post("/explain/batch", json=page).json()
        one = client.get("/explain", params={"item": f" {city.item_ids[0]}"}).json()
        previews = [
            client.get("/explain", params={"item": city.item_ids[0], "log": False}).json(),
            *client.post("/explain/batch", json=page | {"log": False}).json()["results"],
        ]
        client.head("/explain", params={"item": city.item_ids[0]})
        table, rows = until(lambda: len(t := logged()) == 5 and [t])[0], [*answer["results"], one]
        assert {row["impression"] for row in [rows.pop(1), *previews]} == {None}
        assert table[["impression", "photo", "propensity"]].to_numpy().tolist() == [
            [row["impression"], row["photos"][0]["photo"], row["photos"][0]["propensity"]]
            for row in rows
        ]
        assert table["position"].tolist() == [1, 40, 4, 5, pd.NA]
        assert set(table["generation"]) == {answer["generation"]}
        assert table["item"].iloc[-1] == city.item_ids[0]
        for row in table.itertuples():
            again = {"user": row.user, "item": row.item, "log": False} | json.loads(row.options)
            first = client.post("/explain", json=again).json()["photos"][0]
            assert (first["photo"], first["propensity"]) == (
                row.photo,
                pytest.approx(row.propensity),
            )
    assert len(logged()) == 5


def test_a_browser_reports_its_own_click_and_no_other(model, page):
    with client_of(model, token="sesame", log=LOG) as client:
        rows = client.post("/explain/batch", json=page, headers=TOKEN).json()["results"]
        first, second, third = (row["impression"] for row in rows)
        beacon = {"Content-Type": "text/plain", "Origin": "https://shop.example"}
        for _ in range(2):
            assert client.post(
                "/events", content=json.dumps(click(first)), headers=beacon
            ).is_success
        odd = [click("é"), click(7), click("0" * 16 + third[16:]), click(third) | {"event": "buy"}]
        answer = client.post("/events", json=[*odd, click(first)]).json()
        assert (answer["accepted"], answer["ignored"], len(answer["warnings"])) == (1, 4, 2)
        assert client.post("/events", json=[click(first)] * 20_000).status_code == 413
        counts = client.get("/metrics", headers=TOKEN).text
        assert [sample(counts, f"puelvis_{n}_total") for n in ("impressions", "clicks")] == [3, 1]
    with client_of(model, token="sesame", log=LOG) as restarted:
        restarted.post("/events", json=click(second))
    assert logged()["clicked"].tolist() == [True, True, False]
    assert text().count('"event"') == 2


def test_without_a_token_no_id_can_be_made_up_and_a_click_outlives_a_restart(model, page):
    def first_id(client):
        return client.post("/explain/batch", json=page).json()["results"][0]["impression"]

    with client_of(model) as bare, client_of(model, log=Path("other")) as other:
        made_up = [click(first_id(bare)), click(first_id(other))]
    with client_of(model, log=LOG) as client:
        ours = first_id(client)
    with client_of(model, log=LOG) as restarted:
        answer = restarted.post("/events", json=[*made_up, click(ours)]).json()
    assert (answer["accepted"], answer["ignored"]) == (1, 2)


def test_any_number_of_replayed_clicks_is_logged_once():
    impressions = Impressions(Mock(), Mock(), ServerOptions(model="model", token="sesame"))
    impressions.log, ids = Mock(), impressions.new_ids(120_000)
    for _ in range(2):
        impressions.clicked(ids)
    assert [len(call.args[0]) for call in impressions.log.clicked.mock_calls] == [120_000, 0]


def test_a_visitor_who_was_logged_under_an_upper_case_uuid_is_erased(model, page):
    visitor = "123e4567-e89b-12d3-a456-426614174abc"
    with client_of(model, log=LOG) as client:
        client.post("/explain/batch", json=page | {"user": visitor.upper()})
    assert forget_user(model, [visitor], log=LOG)["impressions"] == 3
    assert logged().empty


def test_nothing_is_written_without_the_flag(model, page):
    before = set(Path().rglob("*"))
    with client_of(model) as client:
        row = client.post("/explain/batch", json=page).json()["results"][0]
        assert "--log" in client.post("/events", json=click(row["impression"])).text
        assert client.get("/health").json()["log"] == "off"
    assert set(Path().rglob("*")) == before


def test_uploads_never_enter_the_log(model, city, monkeypatch):
    encode_by_colour(monkeypatch, city.features[:1])
    with client_of(model, log=LOG) as client:
        for own in ({"images": [base64_of(png())]}, {"vectors": city.features[:1].tolist()}):
            assert client.post("/explain", json={"item": city.item_ids[0]} | own).is_success
    assert logged()[["uploads", "options"]].to_numpy().tolist() == [[True, "{}"]] * 2
    assert len(text()) < 800


def test_a_full_disk_fails_no_request_and_loses_no_row(model, page, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with client_of(model, log=LOG) as client:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            row = client.post("/explain/batch", json=page).json()["results"][0]
            until(lambda: client.get("/health").json()["log"] == "failing")
            assert client.post("/events", json=click(row["impression"])).is_success
            assert client.post("/explain/batch", json=page).is_success
            until(lambda: sample(client.get("/metrics").text, "puelvis_log_failures_total"))
        until(lambda: client.get("/health").json()["log"] == "ok")
    assert logged()["clicked"].tolist() == [True] + [False] * 5


@pytest.mark.parametrize("is_running", [True, False])
def test_a_forgotten_visitor_leaves_the_log_and_stays_out(model, page, is_running):
    visit = page | {"user": " a visitor", "history": ["their secret"]}
    with client_of(model, log=LOG) as client:
        for body in (visit, page):
            client.post("/explain/batch", json=body)
        until(lambda: "a visitor" in text())
        if is_running:
            forget_user(model, ["a visitor"])
            until(lambda: "a visitor" not in text())
    if not is_running:
        forget_user(model, ["a visitor"])
    with client_of(model, log=LOG) as client:
        until(lambda: "a visitor" not in text())
        assert client.post("/explain/batch", json=visit).is_success
    assert (logged()["user"].tolist(), "secret" in text()) == ([page["user"]] * 3, False)


def test_the_server_keeps_the_age_limit(model):
    (old := LOG / "impressions/2020-01-01T00-0.jsonl").parent.mkdir(parents=True)
    old.write_text("{}\n")
    with client_of(model, log=LOG, log_days=30):
        until(lambda: not old.exists())


@pytest.mark.slow
def test_the_log_of_two_workers_outlives_a_kill(start, model, page):
    server, url = started(start, model, "--workers", 2, "--log", LOG)
    rows = []

    def both_wrote():
        rows.extend(ask(f"{url}explain/batch", page).json()["results"])
        assert ask(f"{url}events", click(rows[-1]["impression"])).json()["accepted"] == 1
        return len({path.stem[-8:] for path in LOG.glob("impressions/*")}) == 2

    until(both_wrote)
    until(lambda: logged()["clicked"].sum() == len(rows) // 3 == len(logged()) / 3)
    counts = ask(f"{url}metrics").data.decode()
    assert sample(counts, "puelvis_impressions_total") == len(rows)
    assert sample(counts, "puelvis_clicks_total") == len(rows) // 3
    server.kill()
    found = duckdb.sql("select impression from 'log/impressions/*.jsonl'").fetchall()
    assert sorted(found) == sorted((row["impression"],) for row in rows)
    forget_user(model, [page["user"]])
    assert logged().empty


@pytest.mark.slow
def test_ctrl_c_writes_the_last_rows_and_says_goodbye(start, model, page):
    server, url = started(start, model, "--log", LOG)
    ask(f"{url}explain/batch", page)
    server.popen.send_signal(signal.SIGINT)
    assert (server.wait(), server.err, len(logged())) == (0, "Stopped.\n", 3)
