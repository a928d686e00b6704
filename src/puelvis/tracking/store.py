"""Opens the tracking store: MLFLOW_TRACKING_URI, or else a database under mlruns/."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import pandas as pd
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from puelvis.core.errors import InputError, as_input_error, log, redact
from puelvis.io.files import check_format, home, local_database
from puelvis.tracking.owner import is_alive

# It prints the traceback of each database error before raising it, and we report those ourselves.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)

EXPERIMENT = "pu-elvis"
FORMAT = 1
"""Of the tags, metrics and artifacts that later commands read back from a run."""
CASES = "cases.parquet"
OWNER = "puelvis.owner"
_OURS = "puelvis.experiment"
STORE_ERRORS = (MlflowException, SQLAlchemyError, OSError)
_STORED_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Store:
    """The runs of the experiment MLFLOW_EXPERIMENT_NAME, or else of `pu-elvis`.

    The experiment is created where it is absent or deleted.
    """

    def __init__(self, *, may_be_down: bool = False) -> None:
        """With `may_be_down`, a server that does not answer is asked again by the first run."""
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or local_database("mlflow.db")
        with self._opening():
            try:
                # Two processes that both find no database, or no experiment, would both create it.
                with nullcontext() if self.is_remote else FileLock(home() / ".mlflow.lock"):
                    self._connect()
                    self._check_artifacts()
                self.close_abandoned()
            except STORE_ERRORS as error:
                if not (may_be_down and self.is_remote and is_outage(error)):
                    raise

    @classmethod
    def existing(cls) -> Self:
        """Open a store to read from it, without creating one."""
        store, given = cls.__new__(cls), os.environ.get("MLFLOW_TRACKING_URI")
        if not (given or Path("mlruns/mlflow.db").exists()):
            raise InputError(
                f"There are no runs here: {Path.cwd()} has no mlruns/mlflow.db. Go to the folder "
                "in which you trained, or set MLFLOW_TRACKING_URI."
            )
        store.uri = given or local_database("mlflow.db")
        with store._opening():
            if store._database and not store._database.exists():
                raise FileNotFoundError("There are no runs here, since the file does not exist")
            store._connect()
        return store

    @property
    def is_remote(self) -> bool:
        """Whether a server keeps the runs, and decides where their artifacts go."""
        return self.uri.startswith(("http", "databricks"))

    @property
    def experiment_id(self) -> str:
        return str(self._experiment.experiment_id)

    def files(self, location: str) -> ArtifactRepository:
        return get_artifact_repository(location, tracking_uri=self.uri)

    def find(self, status: str | None = "FINISHED", **tags: str) -> list[Run]:
        """Return the runs with these tags, newest first. None is any status."""
        conditions = [f"tags.`{name}` = '{value}'" for name, value in tags.items()]
        query = " and ".join(conditions + ([f"attributes.status = '{status}'"] if status else []))
        search = partial(self.client.search_runs, [self.experiment_id], query)
        return all_pages(partial(search, order_by=["start_time DESC"]))

    def finished(self, job: str) -> Run | None:
        """Return the finished run of a job's key, if the store can be reached and has one."""
        try:
            return next(iter(self.find(job=job)), None)
        except STORE_ERRORS:
            return None

    def active(self, run_id: str) -> Run | None:
        """Return a run, unless it was deleted or belongs to another store."""
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _opening(self) -> AbstractContextManager[None]:
        problem = f"Cannot open the MLflow store {redact(self.uri)}"
        advice = "Check MLFLOW_TRACKING_URI, or unset it to track under mlruns/."
        return as_input_error((*STORE_ERRORS, sqlite3.Error, ImportError), problem, advice)

    def _connect(self) -> None:
        self.client = MlflowClient(self.uri)
        if self._database:
            _follow_move(self._database)

    @property
    def _database(self) -> Path | None:
        is_file = self.uri.startswith("sqlite:///")
        return Path(str(make_url(self.uri).database)).resolve() if is_file else None

    @cached_property
    def _experiment(self) -> Experiment:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "active":
            return found
        if found:  # It holds on to its name, and only an active experiment can be renamed.
            self.client.restore_experiment(number := found.experiment_id)
            try:
                self.client.rename_experiment(number, f"{name} (deleted, {number})")
            finally:
                self.client.delete_experiment(number)
        beside = None if self.is_remote else self._database.parent if self._database else home()
        location = (beside / "artifacts").as_uri() if beside else None
        # Without this tag the UI opens on its GenAI view, where no run shows.
        tags = {"mlflow.experimentKind": "custom_model_development", _OURS: "true"}
        try:
            return self.client.get_experiment(self.client.create_experiment(name, location, tags))
        except MlflowException:  # A worker on another machine may have been quicker.
            if found := self.client.get_experiment_by_name(name):
                return found
            raise

    def _check_artifacts(self) -> None:
        """Try a bucket now, since a missing library or key would show only after the training."""
        location = self._experiment.artifact_location
        if urlsplit(location).scheme in ("", "file", "http", "https", "mlflow-artifacts"):
            return
        problem = f"MLflow keeps artifacts in {redact(location)}, which cannot be opened from here"
        advice = "Install its library (boto3 for s3://), and set its credentials."
        with as_input_error(Exception, problem, advice):  # Each cloud has errors of its own.
            self.files(location).list_artifacts("none")

    def close_abandoned(self) -> None:
        """Mark as killed the runs whose process died without a word."""
        for run in self.find("RUNNING"):
            if OWNER in run.data.tags and not is_alive(run.data.tags[OWNER]):
                self.client.set_terminated(run.info.run_id, "KILLED")


def is_outage(error: Exception) -> bool:
    """Whether the same call may succeed later. Anything else is a refusal."""
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    elif (response := getattr(error, "response", None)) is not None:
        status = getattr(response, "status_code", 400)
    else:
        return isinstance(error, STORE_ERRORS) and not isinstance(error, PermissionError)
    return status >= 500 or status in (408, 429)


def all_pages(search: Callable[..., Any]) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def _follow_move(path: Path) -> None:
    """Point a moved or copied database at its own artifacts. MLflow stores absolute paths."""
    if not (artifacts := path.parent / "artifacts").exists():
        return
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        stale = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments WHERE (name = :name OR name LIKE "
            ":name || ' (deleted%' OR experiment_id IN "
            "(SELECT experiment_id FROM experiment_tags WHERE key = :ours)) "
            "AND artifact_location LIKE 'file:%/artifacts' AND artifact_location != :new",
            {"name": EXPERIMENT, "ours": _OURS, "new": artifacts.as_uri()},
        ).fetchall()
        for (old,) in stale:
            for table, column in _STORED_PATHS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": artifacts.as_uri()},
                )
            log.info(f"The store has moved. Its runs now find their artifacts in {artifacts}.")


def get_run(store: Store, run_id: str) -> Run:
    with as_input_error(STORE_ERRORS, f"Cannot read the run {run_id!r}", "See `puelvis ui`."):
        run = store.client.get_run(run_id)
    check_run_format(run)
    return run


def check_run_format(run: Run) -> None:
    stored = {"format": run.data.tags.get("puelvis.format", 1)}
    check_format(stored, FORMAT, f"The run {run.info.run_id}")


def read_cases(store: Store, run: Run) -> pd.DataFrame:
    check_run_format(run)
    problem = f"The run {run.info.run_id} has no readable {CASES}"
    unreadable = as_input_error(
        (*STORE_ERRORS, ValueError), problem, "Only a finished test has one."
    )
    with tempfile.TemporaryDirectory() as folder, unreadable:
        return pd.read_parquet(store.client.download_artifacts(run.info.run_id, CASES, folder))
