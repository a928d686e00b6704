"""The command that serves a model."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from puelvis.cli.flags import ModelOrUri, PhotoFolder, Weights
from puelvis.core.signals import stopping_is_normal


def serve(
    model: ModelOrUri,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 8000,
    workers: Annotated[
        int, Option(min=1, help="Processes, which share one copy of the model.")
    ] = 1,
    token: Annotated[
        str | None, Option(envvar="PUELVIS_TOKEN", help="Require this bearer token.")
    ] = None,
    photos: PhotoFolder = None,
    weights: Weights = None,
    log: Annotated[
        Path | None, Option(help="Record each first pick and each click in this folder.")
    ] = None,
    log_days: Annotated[
        float | None, Option(help="Delete what is older than this from the log.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(help="A site whose pages may call the server, or *. Repeat for more."),
    ] = None,
    choices: Annotated[
        Path | None,
        Option(
            help="Where /review keeps the editors' choices (.parquet). By default in the model's "
            "folder, or under mlruns/ for a registered model."
        ),
    ] = None,
) -> None:
    """Serve picks over HTTP, and follow the model whenever it changes."""
    with stopping_is_normal():
        from puelvis.api.serving import serve

        serve(
            model,
            host=host,
            port=port,
            workers=workers,
            token=token,
            photos=photos,
            weights=weights,
            log=log,
            log_days=log_days,
            allow_origin=allow_origin or (),
            choices=choices,
        )
    logging.getLogger(__name__).info("Stopped.")


COMMANDS = [serve]
