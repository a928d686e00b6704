"""A stand-in for the model hub on loopback, which can hang or refuse."""

import threading
from contextlib import contextmanager, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        hub = self.server
        hub.tokens.add(self.headers["Authorization"])
        if hub.manner == "hangs":
            hub.released.wait()
        with suppress(ConnectionError):
            self.send_response(503 if hub.manner == "refuses" else 200)
            self.send_header("Content-Length", str(len(hub.body)))
            self.send_header("ETag", f'"{sha256(self.path.encode()).hexdigest()}"')
            self.send_header("X-Repo-Commit", self.path.split("/")[-2])
            self.end_headers()

    def do_GET(self):
        if "/resolve/" not in self.path:
            return self.send_error(404)
        self.server.downloads.append(self.path)
        self.do_HEAD()
        with suppress(ConnectionError):
            return self.wfile.write(self.server.body)


@contextmanager
def hub_host(manner="works", body=b""):
    """`released.set()` ends a hang, and the answer then follows."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.manner, hub.body = manner, body
        hub.downloads, hub.tokens, hub.released = [], set(), threading.Event()
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.released.set()
            hub.shutdown()
