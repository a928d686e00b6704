"""Where Optuna keeps its studies, and the lock that all of their workers share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from puelvis.core.errors import InputError, brief, redact
from puelvis.io.files import local_database

_ADVISORY_LOCK = 0x70_75_65_6C


class Studies:
    """Studies in memory, which leave no trace and serve one process."""

    def __init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.storage: BaseStorage = InMemoryStorage()

    @contextmanager
    def lock(self) -> Iterator[None]:
        yield

    def attributes(self, name: str) -> dict[str, Any] | None:
        """Return what is noted on a study, or None if there is no such study."""
        try:
            return self.storage.get_study_user_attrs(self.storage.get_study_id_from_name(name))
        except KeyError:
            return None


class SharedStudies(Studies):
    """Studies in a database: `url`, or PUELVIS_STORAGE, or else a file under mlruns/."""

    def __init__(self, url: str | None = None) -> None:
        super().__init__()
        url = url or os.environ.get("PUELVIS_STORAGE") or local_database("optuna.db")
        try:
            self._url = make_url(url)
            if self._url.drivername in ("postgres", "postgresql"):
                self._url = self._url.set(drivername="postgresql+psycopg")
            is_file = self._url.get_backend_name() == "sqlite"
            options = {"connect_args": {"timeout": 60}} if is_file else {"pool_pre_ping": True}
            with self.lock():
                self.storage = RDBStorage(self._url.render_as_string(hide_password=False), options)
        except (SQLAlchemyError, ImportError, OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot open the study storage {redact(url)}: {brief(error)} It takes "
                "sqlite:///FILE, or postgresql://USER@HOST/DATABASE with the extra `postgres`."
            ) from error

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude every other worker. A dead holder loses the lock with its file or connection."""
        if self._url.get_backend_name() == "sqlite" and self._url.database:
            with FileLock(Path(self._url.database + ".lock")):
                yield
        elif self._url.get_backend_name() == "postgresql":
            with create_engine(self._url, poolclass=NullPool).begin() as connection:
                connection.execute(
                    text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK}
                )
                yield
        else:
            raise ValueError("Only a SQLite file or PostgreSQL can be shared safely")
