"""The command that shows the runs."""

from typing import Annotated

from typer import Exit, Option

from puelvis.core.network import listen


def ui(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 5000,
) -> None:
    """Open the MLflow UI on this project's runs."""
    from puelvis.tracking.store import Store
    from puelvis.tracking.ui import become_server, runs_page

    store = Store.existing()
    store.close_abandoned()
    if store.is_remote:
        print(f"The runs are on your MLflow server: {runs_page(store, host, port)}")
        raise Exit
    listen(host, port).close()
    print(f"Open {runs_page(store, host, port)}")
    become_server(store, host, port)


COMMANDS = [ui]
