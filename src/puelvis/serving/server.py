"""Runs the app, in one process or several."""

import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from puelvis.core.console import guarded
from puelvis.core.errors import InputError
from puelvis.core.network import listen
from puelvis.saved.folder import read_manifest
from puelvis.saved.sources import followed_model
from puelvis.serving import limits

try:
    import uvicorn
    from uvicorn.config import STARTUP_FAILURE
    from uvicorn.supervisors import Multiprocess

    from puelvis.serving.connections import Connection
except ImportError as error:
    raise InputError(
        f'Serving needs the extra `serve`: pip install ".[serve]". ({error})'
    ) from error

log = logging.getLogger(__name__)

SETTINGS: dict[str, Any] = {
    "http": Connection,
    "ws": "none",
    "log_level": "warning",
    "access_log": False,
    "proxy_headers": False,
    "timeout_graceful_shutdown": limits.SHUTDOWN_SECONDS + 1,
    "timeout_worker_healthcheck": 30,
}


def serve(
    model: str,
    host: str,
    port: int,
    *,
    workers: int,
    photos: Path | None,
    token: str | None,
    weights: Path | None,
) -> None:
    if photos and not photos.is_dir():
        raise InputError(f"--photos {photos} is not a folder.")
    with ExitStack() as stack:
        folder = stack.enter_context(followed_model(model))
        read_manifest(folder)
        build = partial(_app, folder, photos=photos, token=token, weights=weights)
        app = build() if workers == 1 else partial(_worker_app, build)
        listener = stack.enter_context(listen(host, port))
        address, port = listener.getsockname()[:2]
        if not (token or ipaddress.ip_address(address).is_loopback):
            log.warning("Anyone who can reach this port can ask about any user. Set PUELVIS_TOKEN.")
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving {model} at http://{shown}:{port}/", flush=True)
        config = uvicorn.Config(app, workers=workers, factory=workers > 1, **SETTINGS)
        if workers == 1:
            return uvicorn.Server(config).run([listener])
        # prometheus_client reads this when a worker imports it.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        supervisor = Multiprocess(config, [listener])
        supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise InputError(f"Cannot serve {model}.")
        return None


def _app(folder: Path, **options: Any) -> Any:
    """Import torch only here, so that a process which only supervises stays small."""
    import torch
    from threadpoolctl import threadpool_limits

    from puelvis.serving.app import create_app

    torch.set_num_threads(1)  # Requests are small, and run side by side.
    threadpool_limits(1)
    sys.setswitchinterval(
        0.0005
    )  # Or a busy thread holds a small request up for 5 ms at each turn.
    app = create_app(folder, **options)
    gc.freeze()  # Or each full collection would walk all of torch, in the middle of a request.
    return app


def _worker_app(build: Callable[[], Any]) -> Any:
    def end_with_the_supervisor() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=end_with_the_supervisor, daemon=True).start()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    built = []
    if status := guarded(lambda: built.append(build())):
        sys.exit(status if status > 128 else STARTUP_FAILURE)  # A signal is no failure.
    for number, handler in handlers.items():  # uvicorn's, which `guarded` replaced.
        signal.signal(number, handler)
    return built[0]
