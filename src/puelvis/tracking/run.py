"""One MLflow run, which outlives a store that drops out."""

import logging
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from puelvis import __version__
from puelvis.core.errors import brief, redact
from puelvis.core.owner import heartbeat, stamp
from puelvis.tracking.store import OWNER, STORE_ERRORS, Store

log = logging.getLogger(__name__)

FORMAT = 1
"""Of the tags, metrics and artifacts that later commands read back from a run."""
_RETRY_AFTER = 30


class Abandoned(Exception):
    """Ends a run early on purpose, as pruning does."""


class TrackedRun:
    """Whatever the store does not take waits in order, and is sent when it is back."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.id, self._client = run_id, store.client
        self._waiting: deque[Callable[[], object]] = deque()
        self._retry_at = 0.0

    @property
    def is_complete(self) -> bool:
        return not self._waiting

    def log(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        step: int = 0,
    ) -> None:
        now = int(time.time() * 1000)
        batch: dict[str, Any] = {
            "metrics": [
                Metric(name, float(value), now, step) for name, value in (metrics or {}).items()
            ],
            "params": [Param(name, _text(value)) for name, value in (params or {}).items()],
            "tags": [RunTag(name, _text(value)) for name, value in (tags or {}).items()],
        }
        self._send(lambda: self._client.log_batch(self.id, **batch))

    def complete_curve(self, name: str, values: Sequence[float]) -> None:
        """Log those steps of a curve, counted from 1, that an interruption kept from the store."""

        def send() -> None:
            logged = {metric.step for metric in self._client.get_metric_history(self.id, name)}
            now = int(time.time() * 1000)
            missing = [
                Metric(name, value, now, n) for n, value in enumerate(values, 1) if n not in logged
            ]
            self._client.log_batch(self.id, missing)

        if values:
            self._send(send)

    def log_folder(self, folder: Path) -> None:
        """Upload the files of a folder, which must stay until the run is complete."""
        self._send(lambda: self._client.log_artifacts(self.id, str(folder)))

    def end(self, status: str) -> None:
        self._retry_at = 0
        self._send(lambda: self._client.set_terminated(self.id, status))

    def _send(self, call: Callable[[], object]) -> None:
        self._waiting.append(call)
        while self._waiting and time.monotonic() >= self._retry_at:
            try:
                self._waiting[0]()
                self._waiting.popleft()
            except STORE_ERRORS as error:
                log.warning(
                    f"MLflow is not taking this run's records, so they wait: {brief(error)}"
                )
                self._retry_at = time.monotonic() + _RETRY_AFTER


@contextmanager
def tracked(
    store: Store, name: str, tags: Mapping[str, Any], resume: str | None = None
) -> Iterator[TrackedRun]:
    """Open a run, or reopen the run `resume`, and end it with the status that the block earns."""
    if not (resume and _reopen(store, resume)):
        tags = {**tags, OWNER: stamp(), "puelvis.format": FORMAT, "code_version": code_version()}
        texts = {key: _text(value) for key, value in tags.items()}
        resume = store.client.create_run(store.experiment_id, tags=texts, run_name=name).info.run_id
    run = TrackedRun(store, str(resume))
    try:
        with heartbeat(lambda stamped: store.client.set_tag(run.id, OWNER, stamped)):
            yield run
    except BaseException as error:
        failed = isinstance(error, Exception) and not isinstance(error, Abandoned)
        run.log(tags={"ended_by": redact(str(error))[:1000] or type(error).__name__})
        run.end("FAILED" if failed else "KILLED")
        raise
    run.end("FINISHED")


def _reopen(store: Store, run_id: str) -> bool:
    try:
        run = store.client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise
    if run.info.lifecycle_stage != "active":
        return False
    store.client.set_tag(run_id, OWNER, stamp())
    store.client.update_run(run_id, status="RUNNING")
    if "ended_by" in run.data.tags:
        store.client.delete_tag(run_id, "ended_by")
    return True


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@cache
def code_version() -> str:
    """Return the package's version, with the commit where it runs from a checkout."""
    root = Path(__file__).parents[3]
    if not (root / ".git").exists():
        return __version__
    try:
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        return f"{__version__}+{commit.strip()}"
    except (OSError, subprocess.CalledProcessError):
        return __version__
