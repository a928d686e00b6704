"""The server on a real socket: slow clients, large requests, workers and shutdown."""

import http.client
import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import urllib3
from processes import ROOT
from servers import app_of, ask, base64_of, png, running, sample, started, until

from puelvis import Explainer
from puelvis.encoders import encoder
from puelvis.encoders.names import FAST, RESNET18
from puelvis.site.edits import decisions
from puelvis.site.serving import explain, limits

HALF_A_HEAD = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
HALF_A_BODY = b"POST /explain HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000\r\n\r\n{"


@pytest.fixture
def server(saved_models):
    with running(app_of(saved_models("taste"))) as server, ExitStack() as sockets:

        def sent(data):
            client = sockets.enter_context(socket.create_connection(server.address, timeout=60))
            client.sendall(data)
            return client

        server.sent = sent
        yield server


@pytest.fixture
def pair(city):
    return {name: city.triads()[name].mode()[0] for name in ("user", "item")}


def posted(body):
    return (
        b"POST /explain/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        + body
    )


def is_closed(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def test_slow_clients_are_dropped_and_a_steady_one_is_not(server, pair, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 1.5)
    slow = [server.sent(data) for data in (b"", HALF_A_HEAD, HALF_A_BODY)]
    dripping, steady = server.sent(HALF_A_HEAD), server.sent(HALF_A_BODY)
    for _ in range(30):
        steady.sendall(b" " * 20_000)
        with suppress(ConnectionError):
            dripping.sendall(b"x")
        time.sleep(0.1)
    steady.sendall(json.dumps(pair)[1:].encode().ljust(900_000 - 1 - 30 * 20_000))
    assert steady.recv(15) == b"HTTP/1.1 200 OK"
    assert all(map(is_closed, [*slow, dripping]))


def test_a_client_that_does_not_read_its_answer_is_dropped(server, pair, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr(limits, "READING_PATIENCE_SECONDS", 0.5)
    body = json.dumps({"pairs": [pair | {"user": "x" * 100_000}] * 200}).encode()
    assert server.sent(posted(body)).recv(15) == b"HTTP/1.1 200 OK"
    until(lambda: not server.server_state.connections and not server.server_state.tasks)


def test_a_slow_reader_gets_the_whole_of_a_large_answer(server, pair, monkeypatch):
    """At this pace, a kernel that had taken megabytes would ask for more only after the limit."""
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 2)
    monkeypatch.setattr(limits, "READING_PATIENCE_SECONDS", 2)
    body = json.dumps({"pairs": [pair | {"user": "x" * 100_000}] * 76}).encode()
    response = http.client.HTTPResponse(server.sent(posted(body)))
    response.begin()
    start = b"".join(time.sleep(0.1) or response.read(30_000) for _ in range(45))
    assert len(json.loads(start + response.read())["results"]) == 76


def test_an_idle_connection_outlasts_the_patience_for_a_request(server, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 1)
    with closing(http.client.HTTPConnection(*server.address)) as client:
        client.request("HEAD", "/health")
        assert client.getresponse().read() == b""
        assert is_closed(server.sent(b""))
        assert is_closed(server.sent(b""))
        client.request("GET", "/health")
        assert client.getresponse().status == 200
    assert server.config.timeout_keep_alive > 60


def test_head_is_answered_as_get_is(server, city):
    for path in ("health", "", f"photos/{city.photo_ids[0]}?w=9"):
        head, get = (ask(server.url + path, method=method) for method in ("HEAD", "GET"))
        assert (head.status, head.data) == (200, b"")
        assert head.headers["content-type"] == get.headers["content-type"]


def test_at_the_cap_the_slowest_connection_makes_way(server, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 10)
    slow = [server.sent(HALF_A_HEAD) for _ in range(30)]
    assert ask(f"{server.url}health").status == 200
    assert is_closed(slow[0])
    assert len(server.server_state.connections) <= 10


def test_a_head_without_end_is_cut_off(server, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 600)
    client = server.sent((HALF_A_HEAD + b"X: ").ljust(limits.MAX_HEAD_BYTES + 1, b"x"))
    assert client.makefile("rb").read().startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (100_000, 400), (3_000_000, 400)])
def test_whole_headers_are_held_to_the_limit(server, size, status):
    assert ask(f"{server.url}health", Cookie="x" * size).status == status


def test_a_refused_body_may_be_sent_to_its_end(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 2**20)
    assert ask(f"{server.url}explain", {"user": "x" * 2**23}).status == 413


def test_shutdown_does_not_wait_for_half_requests(server, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 600)
    monkeypatch.setattr(limits, "SHUTDOWN_SECONDS", 0.2)
    slow = [server.sent(data) for data in (HALF_A_HEAD, HALF_A_BODY, HALF_A_BODY)]
    until(lambda: len(server.server_state.tasks) == 2)
    server.should_exit = True
    until(lambda: not server.thread.is_alive())
    assert all(map(is_closed, slow))


def test_large_bodies_share_a_budget_that_small_ones_need_not(server, pair, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 400_000)
    large = pair | {"user": "x" * 100_000}
    hog = server.sent(HALF_A_BODY + b" " * 350_000)
    refusal = until(lambda: (r := ask(f"{server.url}explain", large)).status == 503 and r)
    assert refusal.headers["Retry-After"] == "1"
    assert ask(f"{server.url}explain", pair).status == 200
    hog.close()
    until(lambda: ask(f"{server.url}explain", large).status == 200)


@pytest.fixture
def crawling(monkeypatch):
    """Calls of 1,000 pairs or more crawl until `go_on` is set. `slices` lists whose each was."""
    crawl, rows = SimpleNamespace(slices=[], go_on=threading.Event()), explain.Call._rows
    at_least = explain._at_least

    def slowly(call, pairs):
        if len(call.cards) >= 1000:
            crawl.slices.append(call)
            crawl.go_on.wait(0.2)
        return rows(call, pairs)

    monkeypatch.setattr(explain.Call, "_rows", slowly)
    monkeypatch.setattr(
        explain,
        "_at_least",
        lambda size, groups: at_least(10_000 if crawl.go_on.is_set() else 1, groups),
    )
    return crawl


def test_pages_overtake_huge_batches(server, pair, crawling):
    """The batches crawl until the pages have their answers, so those cannot have waited."""
    url, costly = f"{server.url}explain/batch", {"exclude": ["gone.jpg"] * 5000}
    with ThreadPoolExecutor(6) as threads:
        batches = [threads.submit(ask, url, {"pairs": [pair] * 1001}) for _ in range(6)]
        until(lambda: len(set(crawling.slices)) == limits.MAX_HUGE_REQUESTS)
        statuses = [ask(url, {"pairs": [pair] * 5} | more).status for more in ({}, costly)]
        assert (statuses, [batch for batch in batches if batch.done()]) == ([200, 200], [])
        assert len(set(crawling.slices)) == limits.MAX_HUGE_REQUESTS
        crawling.go_on.set()
    assert [len(batch.result().json()["results"]) for batch in batches] == [1001] * 6


def test_new_connections_get_in_while_pages_keep_the_server_busy(server, pair, monkeypatch):
    """Count the pages that are answered until each of 16 clients, who come at once, has had one."""
    order, rows, all_sent = [], explain.Call._rows, threading.Barrier(17)

    def slowly(call, pairs):
        if not order:
            all_sent.wait(120)
        order.append(pairs[0][0])
        time.sleep(0.01)
        return rows(call, pairs)

    def keep_asking(user):
        body = json.dumps({"user": user, "pairs": [{"item": pair["item"]}] * 2})
        with closing(http.client.HTTPConnection(*server.address)) as client:
            client.request("POST", "/explain/batch", body)
            all_sent.wait(120)
            while client.getresponse().read() and len(set(order)) < 16:
                client.request("POST", "/explain/batch", body)

    monkeypatch.setattr(explain.Call, "_rows", slowly)
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(keep_asking, map(str, range(16))))
    assert max(map(order.index, set(order))) < 3 * 16


def test_work_stops_when_its_client_leaves(server, pair, crawling):
    body = json.dumps({"pairs": [pair] * 10_000}).encode()
    clients = [server.sent(posted(body)) for _ in range(6)]
    until(lambda: len(set(crawling.slices)) == limits.MAX_HUGE_REQUESTS)
    for client in clients:
        client.close()

    def metrics():
        return ask(f"{server.url}metrics").data.decode()

    until(lambda: sample(metrics(), "puelvis_requests_total", status="499") == 6)
    done = len(crawling.slices)
    assert ask(f"{server.url}explain", pair | {"k": 1000}).status == 200
    time.sleep(0.3)
    assert len(crawling.slices) <= done + 2  # Each thread may have been about to begin one.
    assert sample(metrics(), "puelvis_impressions_total") == 1


def test_nothing_waits_for_a_hub_that_hangs(server, pair, city, monkeypatch):
    hub_answers = threading.Event()
    monkeypatch.setattr(Explainer, "encoder", FAST)
    monkeypatch.setattr(type(RESNET18), "cached", lambda *_: None)
    monkeypatch.setattr(encoder, "_fetches", {})
    monkeypatch.setattr(type(RESNET18), "download", lambda *_: hub_answers.wait(120))
    question = pair | {"images": [base64_of(png())]}
    with ThreadPoolExecutor(4) as threads:
        refusals = threads.map(ask, [f"{server.url}explain"] * 4, [question] * 4)
        assert ask(f"{server.url}photos/{city.photo_ids[0]}?w=9").status == 200
        assert {(r.status, "--weights" in r.json()["detail"]) for r in refusals} == {(503, True)}
    hub_answers.set()


def test_large_pictures_are_decoded_one_at_a_time(server, pair, city, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_PIXELS", 100 * 100)
    large, decoding, go_on = png(side=101), [], threading.Event()

    def encode(name, weights, photos, names):
        if photos == [large]:
            decoding.append(photos)
            go_on.wait(60)
        return city.features[:1]

    def upload(image):
        return ask(f"{server.url}explain", pair | {"images": [base64_of(image)]}).status

    monkeypatch.setattr("puelvis.site.serving.explain.encode_photos", encode)
    with ThreadPoolExecutor(3) as threads:
        statuses = threads.map(upload, [large] * 3)
        until(lambda: len(server.server_state.tasks) == 3 and decoding)
        assert (upload(png(side=100)), len(decoding)) == (200, 1)
        go_on.set()
        assert list(statuses) == [200] * 3


def test_no_request_is_dropped_while_the_model_is_replaced(saved_models, pair):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    best = Explainer.load(model).explain(**pair)[0].photo
    with running(app_of(model)) as server, ThreadPoolExecutor(2) as threads:

        def is_gone():
            return ask(f"{server.url}explain", pair).json()["photos"][0]["photo"] != best

        clients = [threads.submit(until, is_gone) for _ in range(2)]
        decisions.remove_photos(model, [best])
        assert all(client.result() for client in clients)


@pytest.mark.slow
def test_workers_map_one_model_add_up_their_metrics_and_end(start, saved_models, pair):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    server, url = started(start, model, "--workers", 2, program=[ROOT / "docker/start.sh"])

    def workers():
        children = psutil.Process(server.popen.pid).children()
        return [c for c in children if any("/encoded" in m.path for m in c.memory_maps())]

    until(lambda: len(workers()) == 2)
    for paused in workers():  # So that each of the two answers some.
        paused.suspend()
        assert [ask(f"{url}explain", pair).status for _ in range(3)] == [200] * 3
        paused.resume()

    def metrics():
        return ask(f"{url}metrics").data.decode()

    # A worker counts a request after its answer, and may have been suspended between the two.
    until(lambda: sample(metrics(), "puelvis_requests_total", route="/explain") == 6)
    text = metrics()
    assert sample(text, "puelvis_pairs_total", personalised="true") == 6
    assert sample(text, "puelvis_model_info") == 1

    killed = workers()[0]
    killed.kill()
    ending = until(lambda: not killed.is_running() and len(found := workers()) == 2 and found)
    with socket.create_connection(("127.0.0.1", urllib3.util.parse_url(url).port)) as slow:
        slow.sendall(HALF_A_BODY)
        server.popen.send_signal(signal.SIGTERM)
        assert server.wait() == 0
    assert not any(worker.is_running() for worker in ending)
    assert server.err == "Stopped.\n"


def test_no_worker_starts_without_a_model(cli):
    assert cli("serve", "nowhere", "--workers", 2, "--port", 0).refused("no saved model")
