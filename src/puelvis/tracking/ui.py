"""Starts the MLflow UI on this project's runs."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

from puelvis.core.errors import InputError, redact
from puelvis.tracking.store import Store

_VIEW = "puelvis"
_WIDTHS = {
    "attributes.`Run Name`": 345,
    "runDateAndNestInfo": 45,  # Only the status shows.
    **{f"metrics.`test_{name}`": 88 for name in ("auc", "ndcg_at_10", "recall_at_10")},
    "metrics.`validation_ndcg_at_10`": 88,
    **{f"params.`{name}`": 80 for name in ("lr", "dim", "seed")},
    **{f"tags.`{name}`": 100 for name in ("city", "model", "sampler", "synthetic")},
}
"""The columns in their order, and their widths in pixels. The metrics fit a laptop's screen."""


def runs_page(store: Store, host: str = "", port: int = 0) -> str:
    """Save a view of the runs with the columns that compare samplers, and return its address."""
    layout = {"columnOrder": list(_WIDTHS), "columnWidths": _WIDTHS}
    state = json.dumps({"selectedColumns": list(_WIDTHS)[2:], **layout})
    view = {"name": "Models and samplers", "createdAt": int(time.time() * 1000), "state": state}
    store.client.set_experiment_tag(
        store.experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view)
    )
    base = redact(store.uri).rstrip("/") if store.is_remote else f"http://{_address(host, port)}"
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{base}/#/experiments/{store.experiment_id}/runs?{query}"


@contextmanager
def mlflow_server(store: Store, host: str, port: int) -> Iterator[Callable[[], None]]:
    """Run MLflow's server for the block, which begins once it answers. Yield a wait for its end."""
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore"}
    environment = quiet | os.environ
    for store_uri in ("MLFLOW_BACKEND_STORE_URI", "MLFLOW_REGISTRY_STORE_URI"):
        environment[store_uri] = store.uri  # On the command line, ps would show it.
    # Uvicorn would print a second link, to a page without our runs.
    command = [sys.executable, "-m", "mlflow", "server", "--uvicorn-opts", "--log-level warning"]
    command += ["--host", host, "--port", str(port), "--workers", "1"]

    def wait() -> None:
        if status := server.wait():
            raise InputError(f"MLflow's server ended with status {status}, as told above.")

    with subprocess.Popen(command, env=environment) as server:
        try:
            while not _answers(host, port):
                if server.poll() is not None:
                    raise InputError("MLflow's server did not start, as told above.")
                time.sleep(0.2)
            yield wait
        finally:
            server.terminate()


def _address(host: str, port: int) -> str:
    """A browser cannot open the address that stands for all of a machine's."""
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _answers(host: str, port: int) -> bool:
    try:
        with closing(HTTPConnection(_address(host, port), timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
