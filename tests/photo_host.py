"""A web server on loopback that hands out photos, and misbehaves on request."""

import io
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
from PIL import Image


def picture(seed=0, size=(96, 64)):
    coarse = np.random.default_rng(seed).integers(256, size=(4, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        host, kind = self.server, urlsplit(self.path).path.split("/")[1]  # A proxy gets a URL.
        with host.lock:
            host.requests[self.path].append(time.monotonic())
            host.last_headers = self.headers
            host.active += 1
            host.most_active = max(host.most_active, host.active)
        time.sleep(1 if kind == "slow" else 0.01)
        with host.lock:
            host.active -= 1
        is_first = len(host.requests[self.path]) == 1
        status, headers, body = 200, {}, saved(picture(sum(self.path.encode())))
        if kind == "busy" and is_first:
            status, headers = 429, {"Retry-After": "1"}
        elif kind == "flaky" and is_first:
            status = 503
        elif kind == "gone" and not host.mended:
            status = 404
        elif kind == "moved":
            status, headers = 302, {"Location": "/ok/0"}
        elif kind == "page":
            body = b"<html>Not found</html>"
        elif kind == "huge":
            body = bytes(2**21)
        elif kind == "cut":
            headers = {"Content-Length": str(len(body) + 9)}
        elif kind == "removed" and not host.mended:
            status, headers = 302, {"Location": f"/card/0?of={self.path}"}
        elif kind == "card":
            body = saved(host.card)
        elif kind == "signed":
            status, headers = 302, {"Location": "/ok" + self.path}
        elif kind == "accent":
            status, headers = 302, {"Location": "/ok/café".encode().decode("latin-1")}
        elif kind == "loop":
            status, headers = 302, {"Location": self.path}
        elif kind in ("edited", "tagged"):
            body = saved(picture(sum(self.path.encode()) + host.mended))
            headers = {"ETag": f'"{host.mended}"'} if kind == "tagged" else {}
            if headers and self.headers["If-None-Match"] == headers["ETag"]:
                status, body = 304, b""
        host.bytes_sent += len(body)
        with suppress(ConnectionError):
            self.send_response(status)
            for _ in range(20 if kind == "dribble" else 0):
                self.send_header("Wait", "more")
                self.flush_headers()
                time.sleep(0.2)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def photo_host():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as host:
        host.lock, host.requests = threading.Lock(), defaultdict(list)
        host.active = host.most_active = host.bytes_sent = 0
        host.card = Image.new("RGB", (200, 150), "grey")
        host.mended, host.url = False, f"http://127.0.0.1:{host.server_port}"
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
