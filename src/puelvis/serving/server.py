"""Runs the app."""

import gc
import ipaddress
import logging
from pathlib import Path

import torch

from puelvis.core.errors import InputError
from puelvis.core.network import listen

log = logging.getLogger(__name__)


def serve(
    folder: Path,
    host: str,
    port: int,
    *,
    photos: Path | None,
    token: str | None,
    weights: Path | None,
) -> None:
    try:
        import uvicorn

        from puelvis.serving.app import create_app
    except ImportError as error:
        raise InputError(
            f'Serving needs the extra `serve`: pip install ".[serve]". ({error})'
        ) from error
    if photos and not photos.is_dir():
        raise InputError(f"--photos {photos} is not a folder.")
    torch.set_num_threads(1)  # Requests are small, and run side by side.
    app = create_app(folder, photos=photos, token=token, weights=weights)
    gc.freeze()  # Or each full collection would walk all of torch, in the middle of a request.
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not (token or ipaddress.ip_address(address).is_loopback):
            log.warning("Anyone who can reach this port can ask about any user. Set PUELVIS_TOKEN.")
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving {folder} at http://{shown}:{port}/", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
