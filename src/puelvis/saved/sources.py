"""Where a command's MODEL lies. MLflow is imported only for a model of its registry."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

SOURCE_PROBLEM = "problem.txt"
"""Lies beside a copy of a registered model while that copy cannot be kept current."""


def is_registered(model: str | Path) -> bool:
    return str(model).startswith("models:/")


def local_model(model: str | Path) -> Path:
    """Return the folder itself, or a current copy of a registered version, less its takedowns."""
    if not is_registered(model):
        return Path(model)
    from puelvis.tracking.mirror import Mirror

    mirror = Mirror(str(model))
    mirror.sync()
    return mirror.folder


def followed_model(model: str) -> AbstractContextManager[Path]:
    """The same, and the copy stays current until the block ends."""
    if not is_registered(model):
        return nullcontext(Path(model))
    # A registry that hangs must not delay the start for minutes. It is asked again soon anyway.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    from puelvis.tracking.mirror import followed

    return followed(model)
