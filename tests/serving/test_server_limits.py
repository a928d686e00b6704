"""The server on a real socket: slow clients, large requests, workers and shutdown."""

import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import urllib3
from processes import ROOT
from servers import base64_of, png, running, sample, started, until

from puelvis import Explainer
from puelvis.saved import edits
from puelvis.serving import limits
from puelvis.serving.app import create_app
from puelvis.serving.routes import explain as explaining

HALF_A_HEAD = b"GET /health HTTP/1.1\r\nHost: x\r\n"
HALF_A_BODY = b"POST /explain HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n{"


@pytest.fixture
def server(saved_models):
    with running(create_app(saved_models("taste"))) as server, ExitStack() as sockets:

        def sent(data):
            client = sockets.enter_context(socket.create_connection(server.address, timeout=60))
            client.sendall(data)
            return client

        server.sent = sent
        yield server


@pytest.fixture
def pair(city):
    return {name: city.triads()[name].mode()[0] for name in ("user", "item")}


def ask(url, body=None):
    """Each on a connection of its own."""
    with urllib3.PoolManager(retries=False, timeout=120) as pool:
        return pool.request("POST" if body else "GET", url, json=body)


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
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 0.5)
    body = json.dumps({"pairs": [pair | {"user": "x" * 100_000}] * 200}).encode()
    head = b"POST /explain/batch HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
    assert server.sent(head + body).recv(15) == b"HTTP/1.1 200 OK"
    until(lambda: not server.server_state.connections and not server.server_state.tasks)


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


def test_a_small_request_overtakes_large_batches(server, pair, monkeypatch):
    """The batches crawl until the small request has its answer, so it cannot have waited."""
    begun, overtaken, rows = [], threading.Event(), explaining._rows

    def crawling(site, served, pairs, batch):
        begun.append(batch)
        overtaken.wait(0.05 * (len(batch.pairs) > 1))
        return rows(site, served, pairs, batch)

    monkeypatch.setattr(explaining, "_rows", crawling)
    monkeypatch.setattr(explaining, "_SLICE", 1000)
    url = f"{server.url}explain/batch"
    with ThreadPoolExecutor(6) as threads:
        batches = [threads.submit(ask, url, {"pairs": [pair] * 1000}) for _ in range(6)]
        until(lambda: len(set(map(id, begun))) == 4)
        statuses = [ask(url, {"pairs": [pair]}).status, ask(f"{server.url}explain", pair).status]
        assert (statuses, [batch for batch in batches if batch.done()]) == ([200, 200], [])
        overtaken.set()
    assert [len(batch.result().json()["results"]) for batch in batches] == [1000] * 6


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

    monkeypatch.setattr(explaining, "encode_photos", encode)
    with ThreadPoolExecutor(3) as threads:
        uploads = threads.map(upload, [large] * 3)
        until(lambda: len(server.server_state.tasks) == 3 and decoding)
        assert (upload(png(side=100)), len(decoding)) == (200, 1)
        go_on.set()
        assert list(uploads) == [200] * 3


def test_no_request_is_dropped_while_the_model_is_replaced(saved_models, pair):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    best = Explainer.load(model).explain(**pair)[0].photo
    with running(create_app(model)) as server, ThreadPoolExecutor(2) as threads:

        def is_gone():
            return ask(f"{server.url}explain", pair).json()["photos"][0]["photo"] != best

        clients = [threads.submit(until, is_gone) for _ in range(2)]
        edits.remove_photos(model, [best])
        assert all(client.result() for client in clients)


@pytest.mark.slow
def test_workers_map_one_model_add_up_their_metrics_and_end(start, saved_models, pair):
    model = Path(shutil.copytree(saved_models("taste"), "model"))
    server, url = started(start, model, "--workers", 2, program=[ROOT / "docker/start.sh"])

    def workers():
        children = psutil.Process(server.popen.pid).children()
        return [c for c in children if any("model/encoded" in m.path for m in c.memory_maps())]

    until(lambda: len(workers()) == 2)
    for paused in workers():  # So that each of the two answers some.
        paused.suspend()
        assert [ask(f"{url}explain", pair).status for _ in range(3)] == [200] * 3
        paused.resume()
    text = ask(f"{url}metrics").data.decode()
    assert sample(text, "puelvis_requests_total", route="/explain") == 6
    assert sample(text, "puelvis_pairs_total", personalised="true") == 6
    assert sample(text, "puelvis_model_info") == 1

    ending = workers()
    with socket.create_connection(("127.0.0.1", urllib3.util.parse_url(url).port)) as slow:
        slow.sendall(HALF_A_BODY)
        server.popen.send_signal(signal.SIGTERM)
        assert server.wait() == 0
    assert not any(worker.is_running() for worker in ending)
    assert "Traceback" not in server.err


def test_no_worker_starts_without_a_model(cli):
    assert cli("serve", "nowhere", "--workers", 2, "--port", 0).refused("no saved model")
