"""Starts the MLflow UI on this project's runs."""

import json
import os
import sys
import time
from typing import NoReturn

from puelvis.core.errors import redact
from puelvis.tracking.run import HEADLINE
from puelvis.tracking.store import Store

_VIEW = "puelvis"
_COLUMNS = [
    *(f"metrics.`{name}`" for name in (*HEADLINE, "validation_ndcg_at_10")),
    *(f"params.`{name}`" for name in ("lr", "dim", "seed")),
    *(f"tags.`{name}`" for name in ("city", "model", "sampler", "synthetic")),
]


def runs_page(store: Store, host: str, port: int) -> str:
    """Save a view of the runs with the columns that compare samplers, and return its address."""
    state = json.dumps({"selectedColumns": _COLUMNS})
    view = {"name": "Models and samplers", "createdAt": int(time.time() * 1000), "state": state}
    store.client.set_experiment_tag(
        store.experiment_id, f"mlflow.sharedViewState.{_VIEW}", json.dumps(view)
    )
    base = redact(store.uri).rstrip("/") if store.is_remote else f"http://{host}:{port}"
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{base}/#/experiments/{store.experiment_id}/runs?{query}"


def become_server(store: Store, host: str, port: int) -> NoReturn:
    """Replace this process with MLflow's, so that Ctrl-C and SIGTERM reach it."""
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    for store_uri in ("MLFLOW_BACKEND_STORE_URI", "MLFLOW_REGISTRY_STORE_URI"):
        environment[store_uri] = store.uri  # On the command line, ps would show it.
    # Uvicorn would print a second link, to a page without our runs.
    command = [sys.executable, "-m", "mlflow", "server", "--uvicorn-opts", "--log-level warning"]
    command += ["--host", host, "--port", str(port), "--workers", "1"]
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)
