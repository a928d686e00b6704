"""The command that serves a model."""

from typing import Annotated

from typer import Option

from puelvis.cli.flags import ModelOrUri, PhotoFolder, Weights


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
) -> None:
    """Serve explanations over HTTP, and pick up the model whenever it is replaced."""
    from puelvis.serving.server import serve

    serve(model, host, port, workers=workers, photos=photos, token=token or None, weights=weights)


COMMANDS = [serve]
