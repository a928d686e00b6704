"""A stand-in for the model hub on loopback, which can hang, refuse or break off."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.server.released.wait()

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.manner == "hangs":
            hub.released.wait()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.resumes else 0
        body = hub.body[start:]
        with suppress(ConnectionError):
            self.send_response(503 if hub.manner == "refuses" else 206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            is_cut = hub.manner in ("breaks off", "stalls")
            self.wfile.write(body[: len(hub.body) // 3] if is_cut else body)
            if hub.manner == "stalls":
                hub.released.wait()


@contextmanager
def hub_host(manner="works", body=b"", resumes=False):
    """`released.set()` ends a hang, and the answer then follows."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.manner, hub.body, hub.resumes = manner, body, resumes
        hub.requests, hub.released = [], threading.Event()
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.released.set()
            hub.shutdown()
