"""The command that shows the runs."""

from typing import Annotated

from typer import Option

from puelvis.core.signals import stopping_is_normal


def ui(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 5000,
) -> None:
    """Open the MLflow UI on this project's runs."""
    from puelvis.api.ui import ui

    with stopping_is_normal():
        ui(host=host, port=port, on_ready=lambda page: print(f"Open {page}", flush=True))


COMMANDS = [ui]
