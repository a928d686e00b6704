"""Runs the app under uvicorn, in one process or several, with time-outs for slow clients.

uvicorn has neither, so this extends its protocol. A connection learns from the ASGI messages
whether it is waiting for its client or for the app.
"""

import errno
import gc
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow
import uvicorn
from starlette.types import Message, Receive, Scope, Send
from uvicorn.config import STARTUP_FAILURE
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors.multiprocess import SIGNALS, Multiprocess

from puelvis.core.console import guarded, stopping_is_normal
from puelvis.core.errors import InputError
from puelvis.core.network import listen
from puelvis.core.threads import end_with_parent
from puelvis.io.files import as_path
from puelvis.site.edits.sources import is_registered
from puelvis.site.feedback.log import prepare_log
from puelvis.site.model.folder import read_manifest
from puelvis.site.serving import limits
from puelvis.site.serving.options import ServerOptions

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def uvicorn_config(build_app: Callable[[], Any], workers: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        build_app,
        factory=True,
        workers=workers,
        http=Connection,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS + 2,
        timeout_worker_healthcheck=limits.HUNG_WORKER_SECONDS,
    )


def run(options: ServerOptions) -> None:
    """Serve until a signal comes."""
    if not is_registered(options.model):
        read_manifest(as_path(options.model))  # A wrong path fails before any worker starts.
    if options.log:
        _check_log(options.log)
    app = _build_app(options) if options.workers == 1 else None
    with listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        print(f"Serving {options.model} at http://{host}:{listener.getsockname()[1]}/", flush=True)
        if app:
            uvicorn.Server(uvicorn_config(lambda: app)).run([listener])
        else:
            _run_workers(options, listener)


def _check_log(folder: Path) -> None:
    try:
        prepare_log(folder)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # A full disk does not stop a server.
            raise InputError(f"Cannot write --log {folder}: {error.strerror}.") from error


def _build_app(options: ServerOptions, shared: Path | None = None) -> Any:
    """The imports stand here so that a process which only supervises stays small."""
    from threadpoolctl import threadpool_limits

    from puelvis.site.edits.forgetting import note
    from puelvis.site.serving.app import create_app

    # Requests are small, and run side by side. The variable reaches libraries that load later.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    # By default a busy thread would delay a small request by 5 ms at each of its calls to NumPy.
    sys.setswitchinterval(0.0005)
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # Its own keeps what loading has freed.
    app = create_app(options, shared)
    with suppress(OSError):  # The model may be read-only. The server erases its own files anyway.
        if options.log:
            note(app.state.live.folder, "logs", options.log)
        if options.choices:
            note(app.state.live.folder, "choices", options.choices)
    gc.freeze()  # Otherwise each full collection walks every imported module during a request.
    gc.set_threshold(2000)  # A command collects seldom, but a request's cycles may hold its body.
    return app


def _run_workers(options: ServerOptions, listener: socket.socket) -> None:
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    # The workers map their metrics' files, and writing to a map on a full disk kills a process.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory(prefix="puelvis-", dir=memory) as metrics,
        tempfile.TemporaryDirectory(prefix="puelvis-") as shared,
    ):
        os.environ[_METRICS_FOLDER] = metrics  # prometheus_client reads it when it is imported.
        try:
            config = uvicorn_config(partial(_start_worker, options, Path(shared)), options.workers)
            supervisor = Multiprocess(config, [listener])
            supervisor.run()
        finally:
            del os.environ[_METRICS_FOLDER]
            for number, handler in handlers.items():  # uvicorn does not restore them.
                signal.signal(number, handler)
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise InputError(f"Cannot serve {options.model}.")


def _start_worker(options: ServerOptions, shared: Path) -> Any:
    """Return a worker's app. A failure is reported as any command's is, and stops the server."""
    apps = []

    def build() -> None:
        with stopping_is_normal():
            apps.append(_build_app(options, shared))

    end_with_parent()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    status = guarded(build)
    if not apps:
        sys.exit(STARTUP_FAILURE if status else 0)
    for number, handler in handlers.items():  # uvicorn's, which `guarded` has replaced.
        signal.signal(number, handler)
    return apps[0]


_MAX_UNREAD = 2**20
"""Bytes that may arrive ahead of the app's reading, such as pipelined requests."""
_SEND_BUFFER = 2**17
"""By default the kernel buffers megabytes, and a slow reader then seems to make no progress."""
_REFUSAL = (
    "HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n"
    "cache-control: no-store\r\n"
    f"content-length: {len(limits.HEAD_TOO_LONG)}\r\n\r\n{limits.HEAD_TOO_LONG}"
).encode()


class Connection(HttpToolsProtocol):
    """A client has a deadline, which it extends by sending or reading at a minimum rate."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._app, self.app = self.app, self._watch_request
        self._requests = self._unread = self._sent = self._delivered = 0
        self._is_idle = self._is_refused = self._is_receiving = False
        self._set_deadline(limits.PATIENCE_SECONDS)

    def connection_made(self, transport: Any) -> None:
        own = transport.get_extra_info("socket")
        own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        super().connection_made(transport)
        self._timer = self.loop.call_later(1, self._check_deadline)
        if len(self.connections) > limits.MAX_CONNECTIONS:
            # Refusing the newcomer would let idle connections shut everyone out.
            waiting = [c for c in self.connections if isinstance(c, Connection) and c._is_awaited()]
            min(waiting, key=lambda other: other._awaited_since)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.loop.call_later(limits.SHUTDOWN_SECONDS, self._drop)
        super().shutdown()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle, self._unread = False, 0
            self._set_deadline(limits.PATIENCE_SECONDS)
        self._extend_deadline(len(data), limits.PATIENCE_SECONDS)
        if self._is_refused:
            return
        self._unread += len(data)
        super().data_received(data)
        if self._unread > limits.MAX_HEAD_BYTES:  # Later, since a request may be about to begin.
            self.loop.call_soon(self._check_unread)

    async def _watch_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_body = False

        async def receiving() -> Message:
            nonlocal has_body
            self._is_receiving = not has_body
            message = await receive()
            self._is_receiving, has_body = False, not message.get("more_body")
            if not has_body:
                self._unread = 0
            return message

        async def sending(message: Message) -> None:
            await send(message)
            self._sent += len(message.get("body", b""))

        self._requests += 1
        self._is_idle = False
        try:
            await self._app(scope, receiving, sending)
        finally:
            self._requests -= 1
            self._is_idle = not self._requests
            self._set_deadline(limits.KEEP_ALIVE_SECONDS)

    def _is_awaited(self) -> bool:
        """Whether the server is waiting for the client to send or to read."""
        is_sending = self.transport.get_write_buffer_size() > 0
        return not self._requests or self._is_receiving or is_sending

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def _set_deadline(self, seconds: float) -> None:
        self._awaited_since = time.monotonic()
        self._deadline = self._awaited_since + seconds

    def _extend_deadline(self, size: int, most: float) -> None:
        earned = min(self._deadline + size / limits.LEAST_BYTES_A_SECOND, time.monotonic() + most)
        self._deadline = max(self._deadline, earned)

    def _check_unread(self) -> None:
        if self._is_idle or self._is_refused or self.transport.is_closing():
            return
        if self._requests and self._unread > _MAX_UNREAD:
            self._drop()
        elif not self._requests and self._unread > limits.MAX_HEAD_BYTES:
            # Closing while the client still sends would reset the connection and lose the answer.
            self._is_refused = True
            self.transport.write(_REFUSAL)
            self.transport.write_eof()

    def _check_deadline(self) -> None:
        self._timer = self.loop.call_later(1, self._check_deadline)
        if not self._is_awaited():
            self._set_deadline(limits.PATIENCE_SECONDS)
        delivered = self._sent - self.transport.get_write_buffer_size()
        if delivered < self._sent:
            progress = max(delivered - self._delivered, 0)
            self._extend_deadline(progress, limits.READING_PATIENCE_SECONDS)
        self._delivered = delivered
        if time.monotonic() >= self._deadline:
            self._drop()
