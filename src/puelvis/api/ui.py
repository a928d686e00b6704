"""`puelvis.ui`."""

from collections.abc import Callable
from typing import Annotated

from puelvis.api.command import PYTHON_ONLY
from puelvis.core.network import listen


def _announce(page: str) -> None:
    print(f"Open {page}", flush=True)


def ui(
    *,
    host: str = "127.0.0.1",
    port: int = 5000,
    on_ready: Annotated[Callable[[str], object], PYTHON_ONLY] = _announce,
) -> str:
    """Serve the MLflow UI on this project's runs, until it is interrupted.

    Where MLFLOW_TRACKING_URI names a server, that has a UI already, and this returns at once.

    Args:
        host: The address to listen on.
        port: The port to listen on. With 0, any free one.
        on_ready: Called with the address of the page of runs, once that page answers.

    Returns:
        That address.
    """
    from puelvis.tracking.store import Store
    from puelvis.tracking.ui import mlflow_server, runs_page

    store = Store.existing()
    store.close_abandoned()
    if store.is_remote:
        on_ready(page := runs_page(store))
        return page
    with listen(host, port) as free:
        port = free.getsockname()[1]
    page = runs_page(store, host, port)
    with mlflow_server(store, host, port) as wait:
        on_ready(page)
        wait()
    return page
