"""Runs the app, in one process or several."""

import ctypes
import gc
import ipaddress
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from puelvis.core.console import guarded
from puelvis.core.errors import InputError
from puelvis.core.network import listen
from puelvis.core.signals import stopping_is_normal
from puelvis.site.edits.sources import followed_model, note_log
from puelvis.site.model.folder import read_manifest
from puelvis.site.serving import limits

try:
    import uvicorn

    from puelvis.site.serving.connections import Connection, Connections
except ImportError as error:
    raise InputError(
        f'Serving needs the extra `serve`: pip install ".[serve]". ({error})'
    ) from error

log = logging.getLogger(__name__)

_PROBLEM_BYTES = 2048
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def http_server(app: Any) -> uvicorn.Server:
    plain = uvicorn.Config(app, http="httptools", ws="none", log_config=None)
    plain.load()
    connections = Connections(app, is_stopping=lambda: server.should_exit)
    protocol: Any = partial(Connection, connections, plain.http_protocol_class)
    config = uvicorn.Config(
        connections,
        http=protocol,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS + 2,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    return server


def run(model: str, host: str, port: int, workers: int, **options: Any) -> None:
    """Serve until a signal comes. The options are those of `create_app`."""
    # In memory, since a full disk must not keep the workers from hearing of a problem.
    problem: Any = (
        multiprocessing.RawArray("c", _PROBLEM_BYTES)
        if workers > 1
        else ctypes.create_string_buffer(_PROBLEM_BYTES)
    )

    def report(text: str | None) -> None:
        problem.value = (text or "").encode(errors="replace")[: _PROBLEM_BYTES - 1]

    with ExitStack() as stack:
        folder = stack.enter_context(followed_model(model, report))
        read_manifest(folder)
        if options["log"]:
            with suppress(OSError):  # The model may be read-only. `forget-user --log` still works.
                note_log(folder, options["log"])
        build = partial(_app, folder, problem, model=model, **options)
        app = build() if workers == 1 else None
        listener = stack.enter_context(listen(host, port))
        address, port = listener.getsockname()[:2]
        if not (options["token"] or ipaddress.ip_address(address).is_loopback):
            log.warning("Anyone who can reach this port can ask about any user. Set PUELVIS_TOKEN.")
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving {model} at http://{shown}:{port}/", flush=True)
        if app:
            http_server(app).run([listener])
        else:
            _supervise(workers, build, listener)
            raise InputError(f"Cannot serve {model}.")


def _app(folder: Path, problem: Any, **options: Any) -> Any:
    """Import torch only here, so that a process which only supervises stays small."""
    import torch
    from threadpoolctl import threadpool_limits

    from puelvis.site.serving.app import create_app

    torch.set_num_threads(1)  # Requests are small, and run side by side.
    threadpool_limits(1)
    # Or a busy thread would hold a small request up for 5 ms at each of its calls to NumPy.
    sys.setswitchinterval(0.0005)
    app = create_app(
        folder, source_problem=lambda: problem.value.decode(errors="ignore"), **options
    )
    gc.freeze()  # Or each full collection would walk all of torch, in the middle of a request.
    return app


def _supervise(count: int, build: Callable[[], Any], listener: socket.socket) -> None:
    """Keep so many workers running. A signal raises, so this returns only if one cannot start."""
    workers: list[Any] = []
    # In memory where there is such a folder: the counts are mapped, and a full disk would kill.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="puelvis-", dir=memory) as metrics:
        os.environ[_METRICS_FOLDER] = metrics  # prometheus_client reads it when it is imported.
        try:
            while not any((worker.exitcode or 0) > 0 for worker in workers):
                workers = [worker for worker in workers if worker.is_alive()]
                while len(workers) < count:
                    worker = multiprocessing.get_context("spawn").Process(
                        target=_work, args=(build, listener)
                    )
                    worker.start()
                    workers.append(worker)
                ended = multiprocessing.connection.wait([worker.sentinel for worker in workers])
                for worker in workers:
                    if worker.sentinel in ended:
                        worker.join()
        finally:
            del os.environ[_METRICS_FOLDER]
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join(limits.SHUTDOWN_SECONDS + 10)
                worker.kill()


def _work(build: Callable[[], Any], listener: socket.socket) -> None:
    def end_with_the_supervisor() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        signal.raise_signal(signal.SIGTERM)

    def serve() -> None:
        with stopping_is_normal():
            http_server(build()).run([listener])

    threading.Thread(target=end_with_the_supervisor, daemon=True).start()
    sys.exit(guarded(serve))
