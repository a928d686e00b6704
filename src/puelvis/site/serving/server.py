"""Runs the app under uvicorn, in one process or several."""

import gc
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
from puelvis.io.files import as_path
from puelvis.site.edits.sources import is_registered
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
    app = _build_app(options) if options.workers == 1 else None
    with listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        print(f"Serving {options.model} at http://{host}:{listener.getsockname()[1]}/", flush=True)
        if app:
            uvicorn.Server(uvicorn_config(lambda: app)).run([listener])
        else:
            _run_workers(options, listener)


def _build_app(options: ServerOptions, shared: Path | None = None) -> Any:
    """The imports stand here so that a process which only supervises stays small."""
    import pyarrow
    from threadpoolctl import threadpool_limits

    from puelvis.site.edits.forgetting import note_choices, note_log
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
            note_log(app.state.live.folder, options.log)
        if options.choices:
            note_choices(app.state.live.folder, options.choices)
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
