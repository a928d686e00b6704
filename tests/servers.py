"""The real server on a thread of the test's process, and a stand-in for the encoder."""

import base64
import io
import re
import threading
import time
from contextlib import contextmanager

import numpy as np
import urllib3
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from puelvis.core.network import listen
from puelvis.io.images import open_image
from puelvis.site.serving.app import create_app
from puelvis.site.serving.options import ServerOptions
from puelvis.site.serving.server import uvicorn_config


@contextmanager
def running(app):
    server = uvicorn.Server(uvicorn_config(lambda: app))
    with listen("127.0.0.1", 0) as listener:
        server.address = listener.getsockname()
        server.url = "http://{}:{}/".format(*server.address)
        server.thread = threading.Thread(target=server.run, args=([listener.dup()],))
        server.thread.start()
        try:
            until(lambda: server.started)
            yield server
        finally:
            server.should_exit = True
            server.thread.join()


def started(start, *arguments, **options):
    """Run `puelvis serve` as a process. Return it with its URL."""
    server = start("serve", *arguments, "--port", 0, **options)
    return server, re.search(r"http://\S+", server.until(lambda: "http://" in server.out).out)[0]


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def encode_by_colour(monkeypatch, vectors):
    """Decode uploads for real, and give each the vector that its red value numbers."""

    def encode(name, weights, photos, first):
        return np.stack([vectors[open_image(photo, 32).getpixel((0, 0))[0]] for photo in photos])

    monkeypatch.setattr("puelvis.site.serving.explain.encode_photos", encode)


def ask(url, body=None, method=None, **headers):
    """Each on a connection of its own."""
    with urllib3.PoolManager(retries=False, timeout=120) as pool:
        return pool.request(method or ("POST" if body else "GET"), url, json=body, headers=headers)


def png(red=0, side=40):
    file = io.BytesIO()
    Image.new("RGB", (side, side), (red, 0, 0)).save(file, "PNG")
    return file.getvalue()


def base64_of(data):
    return base64.b64encode(data).decode()


def sample(text, name, **labels):
    """Add up the samples of a metric that have these labels."""
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def app_of(model, **options):
    """The options are the keywords of `puelvis.serve`."""
    return create_app(ServerOptions(model=str(model), **options))


def client_of(model, url="http://localhost", **options):
    return TestClient(app_of(model, **options), url)
