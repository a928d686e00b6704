"""Loads or follows a command's MODEL, which is a folder or an address of MLflow's registry.

MLflow is imported only for an address.
"""

import os
import re
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from puelvis.core.errors import InputError, brief, log
from puelvis.io.files import StrPath, as_path
from puelvis.site.model import storage
from puelvis.site.model.folder import MANIFEST, copy_file, files_of, read_manifest
from puelvis.site.model.model import SavedModel

Model = StrPath
"""A folder, or models:/NAME@ALIAS, models:/NAME/VERSION or models:/NAME/latest."""
Built = TypeVar("Built")
_SCHEME = "models:/"
_RETRY_SECONDS = 1


def is_registered(model: Model) -> bool:
    return os.fspath(model).startswith(_SCHEME)


def name_of(model: Model) -> str:
    return re.split("[@/]", os.fspath(model).removeprefix(_SCHEME))[0]


def with_version(model: Model) -> Model:
    """A decision holds for every version, so models:/NAME alone will do to make one."""
    return f"{model}/latest" if os.fspath(model) == _SCHEME + name_of(model) else model


def load_model(model: Model) -> SavedModel:
    return storage.load(local_model(model))


def local_model(model: Model) -> Path:
    """Return the folder itself, or a cached copy of a version that obeys its name's record."""
    if not is_registered(model):
        return as_path(model)
    from puelvis.site.registry.mirror import cached_copy

    return cached_copy(os.fspath(model))


class Follower(Generic[Built]):
    """Keeps what `build` makes of a model current, through edits, trainings and promotions.

    A `served` address has a copy of its own, which also starts while the registry is down. The
    large arrays are read into memory, or copied to a folder that is `shared` between processes,
    so that nothing done to the model's files can harm a running one.
    """

    current: Built
    """Of the last model that could be loaded."""

    def __init__(
        self,
        source: Model,
        build: Callable[[SavedModel], Built],
        *,
        served: bool = False,
        shared: Path | None = None,
    ) -> None:
        self.source, self._mirror = os.fspath(source), None
        if is_registered(source):
            if served:  # A registry that hangs must not delay the start for minutes.
                os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
                os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
            from puelvis.site.registry.mirror import Mirror

            self._mirror = Mirror.start(self.source, served=served)
            self.folder = self._mirror.folder
        else:
            self.source = str(folder := as_path(source).absolute())
            self.folder = folder
        self._build, self._read_array = build, partial(copy_file, shared)
        self._model: SavedModel | None = None
        self._failure: str | None = None
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may inherit a held one.
        self._seen, self._retry_at = self._stamp(), 0.0
        self._load()

    @property
    def problem(self) -> str | None:
        """Why a newer model may exist than the current one."""
        return self._failure or (self._mirror.problem if self._mirror else None)

    def refresh(self) -> bool:
        """Load the model again if it has changed, and tell whether all is well. It never raises."""
        if self._mirror:
            self._mirror.poll()
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            stamp = self._stamp()
            if stamp != self._seen or (self._failure and time.monotonic() > self._retry_at):
                try:
                    self._load()
                    self._failure = None
                except Exception as error:  # A plug-in's code runs here, and may raise anything.
                    if brief(error) != self._failure:
                        log.warning(f"Going on with the last good model: {brief(error)}")
                    self._failure = brief(error)
                self._seen, self._retry_at = stamp, time.monotonic() + _RETRY_SECONDS
        return self.problem is None

    def _stamp(self) -> object:
        """Return what changes with the manifest, and when a file comes or goes beside it."""
        try:
            folder, manifest = self.folder.stat(), (self.folder / MANIFEST).stat()
        except OSError:
            return None
        return folder.st_mtime_ns, manifest.st_ino, manifest.st_mtime_ns, manifest.st_ctime_ns

    def _load(self) -> None:
        manifest = read_manifest(self.folder)
        if not self._model or manifest["generation"] != self._model.id:
            model = storage.load(self.folder, earlier=self._model, read_array=self._read_array)
            self._model, self.current = model, self._build(model)
        elif not all((self.folder / name).exists() for name in files_of(manifest).values()):
            raise InputError(f"The model {self.folder} is incomplete. Copy it again.")
