"""A web server on loopback that hands out photos, and misbehaves on request."""

import io
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
        host, kind = self.server, self.path.split("/")[1]
        with host.lock:
            host.requests[self.path].append(time.monotonic())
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
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def photo_host():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as host:
        host.lock, host.requests = threading.Lock(), defaultdict(list)
        host.active = host.most_active = 0
        host.mended, host.url = False, f"http://127.0.0.1:{host.server_port}"
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
