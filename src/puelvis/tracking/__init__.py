"""Runs in MLflow. Importing the package itself only sets the environment that MLflow reads."""

import os

# MLflow's own retries would stall a training for minutes whenever the server is away.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_UV_AUTO_DETECT": "false",  # A logged model is not to install the user's project.
}.items():
    os.environ.setdefault(_name, _value)


class Abandoned(Exception):
    """Ends a run early on purpose, as pruning does."""
