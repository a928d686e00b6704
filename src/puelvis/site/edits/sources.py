"""Where a command's MODEL lies: in a folder, or at an address of MLflow's registry.

MLflow is imported only for an address.
"""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from puelvis.io.files import as_file_name as as_file_name
from puelvis.io.files import as_path, check_format, read_json, write_json

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel
    from puelvis.site.model.record import Record

Model = str | os.PathLike[str]
"""A folder, or models:/NAME@ALIAS, models:/NAME/VERSION or models:/NAME/latest."""
_SCHEME = "models:/"
_LOGS, _LOGS_FORMAT = "logs.json", 1


def is_registered(model: Model) -> bool:
    return os.fspath(model).startswith(_SCHEME)


def name_of(model: Model) -> str:
    return re.split("[@/]", os.fspath(model).removeprefix(_SCHEME))[0]


def with_version(model: Model) -> Model:
    """A decision holds for every version, so models:/NAME alone will do to make one."""
    return f"{model}/latest" if os.fspath(model) == _SCHEME + name_of(model) else model


def load_model(model: Model) -> "SavedModel":
    from puelvis.site.model import storage

    return storage.load(local_model(model))


def local_model(model: Model) -> Path:
    """Return the folder itself, or a cached copy of a registered version under its name's record.

    No server reads that copy.
    """
    if not is_registered(model):
        return as_path(model)
    from puelvis.site.registry.mirror import cached

    return cached(os.fspath(model))


def followed_model(
    model: Model, report: Callable[[str | None], object] = lambda problem: None
) -> AbstractContextManager[Path]:
    """Give the folder to serve. For an address that is a copy, kept current until the block ends.

    After each poll, `report` hears why the copy may be out of date, or None.
    """
    if not is_registered(model):
        return nullcontext(as_path(model))
    # A registry that hangs must not delay the start for minutes. It is asked again soon anyway.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    from puelvis.site.registry.mirror import followed

    return followed(os.fspath(model), report)


def publish(model: Model, decisions: "Record", version: "SavedModel | None" = None) -> str | None:
    """Add decisions to a registered name, and perhaps a version, whose address is returned."""
    from puelvis.site.registry.mirror import publish

    return publish(os.fspath(model), decisions, version)


def note_log(folder: Path, log: Path) -> None:
    """Note beside a served model where its clicks are logged, so that `forget-user` finds them."""
    if log.resolve() not in (known := noted_logs(folder)):
        logs = [str(path) for path in (*known, log.resolve())]
        write_json(folder / _LOGS, {"format": _LOGS_FORMAT, "logs": logs})


def noted_logs(model: Model) -> list[Path]:
    logs, folders = [], [as_path(model)]
    if is_registered(model):
        from puelvis.site.registry.mirror import served_folders

        folders = served_folders(name_of(model))
    for folder in folders:
        if (path := folder / _LOGS).exists():
            check_format(noted := read_json(path), _LOGS_FORMAT, path)
            logs += noted.get("logs", [])
    return list(dict.fromkeys(map(Path, logs)))
