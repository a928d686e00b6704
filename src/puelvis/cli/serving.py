"""The commands that serve a model, and that choose which."""

from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import AsJson, ModelOrUri, PhotoFolder, Weights, emit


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


def promote(
    model: Annotated[str, Argument(help="models:/NAME/VERSION, or models:/NAME@ALIAS.")],
    alias: Annotated[str, Option(help="The alias that servers follow.")],
    as_json: AsJson = False,
) -> None:
    """Point an alias at a registered version, which switches or rolls back its servers."""
    from puelvis.tracking.registry import Registry

    registry = Registry()
    version = registry.resolve(model)
    registry.set_alias(version, alias)
    moved = {"alias": f"models:/{version.name}@{alias}", "version": version.uri}
    emit(as_json, moved, "{alias} is {version}.".format_map(moved))


COMMANDS = [serve, promote]
