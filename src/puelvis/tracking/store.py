"""Opens the tracking store: MLFLOW_TRACKING_URI, or else a database under mlruns/."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from puelvis.core.errors import InputError, brief, redact
from puelvis.core.owner import is_alive
from puelvis.io.files import home, local_database

log = logging.getLogger(__name__)
# It prints the traceback of each database error before raising it, and we report those ourselves.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)

EXPERIMENT = "pu-elvis"
OWNER = "puelvis.owner"
STORE_ERRORS = (MlflowException, SQLAlchemyError, OSError)
_SQLITE = "sqlite:///"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or local_database("mlflow.db")


class Store:
    def __init__(self) -> None:
        self.uri = tracking_uri()
        try:
            # Two processes that both find no database, or no experiment, would both create it.
            with FileLock(home() / ".mlflow.lock"):
                self.client = MlflowClient(self.uri)
                self.experiment_id = self._experiment()
                self._follow_move()
            self._close_abandoned()
        except STORE_ERRORS as error:
            raise InputError(
                f"Cannot open the MLflow store {redact(self.uri)}: {brief(error)} Check "
                "MLFLOW_TRACKING_URI, or unset it to track under mlruns/."
            ) from error

    @property
    def artifacts(self) -> Path | None:
        """Where artifacts go, unless a server decides that: beside a SQLite file, or in mlruns/."""
        if self.uri.startswith(_SQLITE):
            return self._database.parent / "artifacts"
        return None if self.uri.startswith(("http", "databricks")) else home() / "artifacts"

    @property
    def _database(self) -> Path:
        return Path(str(make_url(self.uri).database)).resolve()

    def find(self, status: str = "FINISHED", **tags: str) -> list[Run]:
        """Return the runs with these tags, newest first."""
        conditions = [f"tags.`{name}` = '{value}'" for name, value in tags.items()]
        query = " and ".join([f"attributes.status = '{status}'", *conditions])
        return list(
            self.client.search_runs([self.experiment_id], query, order_by=["start_time DESC"])
        )

    def finished(self, job: str) -> Run | None:
        """Return the finished run of a job's key, if the store can be reached and has one."""
        try:
            return next(iter(self.find(job=job)), None)
        except STORE_ERRORS:
            return None

    def _experiment(self) -> str:
        if not (found := self.client.get_experiment_by_name(EXPERIMENT)):
            # Without this tag the UI opens on its GenAI view, where no run shows.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            location = self.artifacts.as_uri() if self.artifacts else None
            try:
                return self.client.create_experiment(EXPERIMENT, location, tags)
            except MlflowException:  # A worker on another machine may have been quicker.
                if not (found := self.client.get_experiment_by_name(EXPERIMENT)):
                    raise
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def _follow_move(self) -> None:
        """Point a moved or copied database at its own artifacts. MLflow stores absolute paths."""
        if not (self.uri.startswith(_SQLITE) and self.artifacts):
            return
        old = self.client.get_experiment(self.experiment_id).artifact_location
        new = self.artifacts.as_uri()
        is_ours = old.startswith("file:") and old.endswith("/artifacts")
        if old == new or not is_ours or not self.artifacts.exists():
            return
        with closing(sqlite3.connect(self._database, timeout=60)) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": new},
                )
        log.info(f"The store has moved. Its runs now find their artifacts in {self.artifacts}.")

    def _close_abandoned(self) -> None:
        """Mark as killed the runs whose process died without a word."""
        for run in self.find("RUNNING"):
            if OWNER in run.data.tags and not is_alive(run.data.tags[OWNER]):
                self.client.set_terminated(run.info.run_id, "KILLED")
