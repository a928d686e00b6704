"""Runs the app under uvicorn, in one process or several."""

import ctypes
import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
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
from puelvis.site.serving.options import ServerOptions

try:
    import uvicorn
    from uvicorn.config import STARTUP_FAILURE
    from uvicorn.supervisors.multiprocess import SIGNALS, Multiprocess

    from puelvis.site.serving.connections import Connection
except ImportError as error:
    raise InputError(
        f'Serving needs the extra `serve`: pip install ".[serve]". ({error})'
    ) from error

log = logging.getLogger(__name__)

_PROBLEM_BYTES = 2048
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
    # The workers read here why a registered model's copy is out of date. It is shared memory and
    # not a file, because the cause may be a full disk.
    problem: Any = (
        multiprocessing.RawArray("c", _PROBLEM_BYTES)
        if options.workers > 1
        else ctypes.create_string_buffer(_PROBLEM_BYTES)
    )

    def report(text: str | None) -> None:
        problem.value = (text or "").encode(errors="replace")[: _PROBLEM_BYTES - 1]

    with followed_model(options.model, report) as folder:
        read_manifest(folder)
        if options.log:
            with suppress(OSError):  # The model may be read-only. `forget-user --log` still works.
                note_log(folder, options.log)
        build_app = partial(_build_app, options, folder, problem)
        app = build_app() if options.workers == 1 else None
        with listen(options.host, options.port) as listener:
            address, port = listener.getsockname()[:2]
            if not (options.token or ipaddress.ip_address(address).is_loopback):
                log.warning(
                    "Anyone who can reach this port can ask about any user. Set PUELVIS_TOKEN."
                )
            host = f"[{options.host}]" if ":" in options.host else options.host
            print(f"Serving {options.model} at http://{host}:{port}/", flush=True)
            if app:
                uvicorn.Server(uvicorn_config(lambda: app)).run([listener])
            else:
                _run_workers(options, build_app, listener)


def _build_app(options: ServerOptions, folder: Path, problem: Any) -> Any:
    """The imports stand here so that a process which only supervises stays small."""
    import torch
    from threadpoolctl import threadpool_limits

    from puelvis.site.serving.app import create_app

    torch.set_num_threads(1)  # Requests are small, and run side by side.
    threadpool_limits(1)
    # By default a busy thread would delay a small request by 5 ms at each of its calls to NumPy.
    sys.setswitchinterval(0.0005)
    app = create_app(options, folder, lambda: problem.value.decode(errors="ignore"))
    gc.freeze()  # Otherwise each full collection walks every imported module during a request.
    return app


def _run_workers(options: ServerOptions, build_app: Callable[[], Any], port: socket.socket) -> None:
    config = uvicorn_config(partial(_start_worker, build_app), options.workers)
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    # The workers map their metrics' files, and writing to a map on a full disk kills a process.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="puelvis-", dir=memory) as metrics:
        os.environ[_METRICS_FOLDER] = metrics  # prometheus_client reads it when it is imported.
        try:
            supervisor = Multiprocess(config, [port])
            supervisor.run()
        finally:
            del os.environ[_METRICS_FOLDER]
            for number, handler in handlers.items():  # uvicorn does not restore them.
                signal.signal(number, handler)
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise InputError(f"Cannot serve {options.model}.")


def _start_worker(build_app: Callable[[], Any]) -> Any:
    """Return a worker's app. A failure is reported as any command's is, and stops the server."""
    apps = []

    def build() -> None:
        with stopping_is_normal():
            apps.append(build_app())

    def end_with_the_supervisor() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=end_with_the_supervisor, daemon=True).start()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    status = guarded(build)
    if not apps:
        sys.exit(STARTUP_FAILURE if status else 0)
    for number, handler in handlers.items():  # uvicorn's, which `guarded` has replaced.
        signal.signal(number, handler)
    return apps[0]
