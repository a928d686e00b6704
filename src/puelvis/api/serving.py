"""Serves a saved model over HTTP."""

import errno
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated

from puelvis.api.command import Flag
from puelvis.core.errors import InputError
from puelvis.core.network import host_name, is_loopback
from puelvis.io.files import as_path, optional_path
from puelvis.site.serving.options import ServerOptions

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+")
_HOST = re.compile(r"\*|[\w.:-]+", re.ASCII)


def serve(
    model: str | PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    token: Annotated[str | None, Flag(envvar="PUELVIS_TOKEN")] = None,
    photos: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    log: str | PathLike[str] | None = None,
    log_days: float | None = None,
    allow_origin: str | Sequence[str] = (),
    allow_host: str | Sequence[str] = (),
    choices: str | PathLike[str] | None = None,
) -> None:
    """Serve picks over HTTP until a signal comes, and follow the model whenever it changes.

    Args:
        model: A saved model's folder, or a `models:/` address.
        host: The address to listen on. Any but this machine's own needs `token` or `allow_host`.
        port: The port to listen on.
        workers: Processes, which share one copy of the model. From Python, several need
            `if __name__ == "__main__":`.
        token: The bearer token that callers must send.
        photos: The folder where the photos' paths start, if they have moved since training.
        weights: A local copy of the encoder's weights.
        log: The folder in which to record each first pick and each click.
        log_days: Delete what is older than this from the log.
        allow_origin: Sites whose pages may call the server, such as "https://shop.example".
        allow_host: Serve other machines without a token, under these host names or * for any.
            Whoever reaches the port can then list every user and their photos.
        choices: Where /review keeps the editors' choices (.parquet). By default in the model's
            folder, or under mlruns/ for a registered model.
    """
    from puelvis.site.serving.server import run

    if workers < 1:
        raise InputError(f"--workers is {workers}. It must be 1 or more.")
    if photos and not as_path(photos).is_dir():
        raise InputError(f"--photos {photos} is not a folder.")
    if log_days is not None and not (log and log_days > 0):
        raise InputError("--log-days must be above 0, and needs --log.")
    if not (token or allow_host or is_loopback(host)):
        raise InputError(
            f"At {host or 'every address'}, anyone could list every user and their photos. Set "
            "PUELVIS_TOKEN, or on a network that you trust, give the server's name as --allow-host."
        )
    options = ServerOptions(
        model=str(model),
        host=host,
        port=port,
        workers=workers,
        token=token or None,
        photos=optional_path(photos),
        weights=optional_path(weights),
        log=optional_path(log),
        log_days=log_days,
        allow_origin=tuple(map(_origin, _as_list(allow_origin))),
        allow_host=tuple(map(_host, _as_list(allow_host))),
        choices=optional_path(choices),
    )
    if options.log:
        _check_log(options.log)
    run(options)


def _as_list(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _host(given: str) -> str:
    if not _HOST.fullmatch(name := host_name(given)) or "/" in given:
        raise InputError(f"--allow-host {given}: give a name such as covers.example, or * for any.")
    return name


def _origin(given: str) -> str:
    """Spell it as a browser does, which is all that will ever be compared."""
    origin = re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", given.lower().rstrip("/"))
    if not _ORIGIN.fullmatch(origin):
        raise InputError(
            f"--allow-origin {given}: name a site without a path, such as https://shop.example, "
            "or * for all."
        )
    return origin


def _check_log(folder: Path) -> None:
    from puelvis.site.feedback.log import prepare_log

    try:
        prepare_log(folder)
    except OSError as error:
        # A full disk is no reason not to serve.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"Cannot write --log {folder}: {error.strerror}.") from error
