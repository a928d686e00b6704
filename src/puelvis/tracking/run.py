"""One MLflow run, which outlives a store that drops out."""

import json
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset as MlflowDataset
from mlflow.entities import DatasetInput, InputTag, Metric, Param, RunTag

from puelvis import __version__
from puelvis.core.console import uninterrupted
from puelvis.core.errors import InputError, brief, log, redact
from puelvis.data.dataset import Dataset
from puelvis.tracking import Abandoned
from puelvis.tracking.owner import heartbeat, stamp
from puelvis.tracking.store import FORMAT, OWNER, Store, is_outage

_HEADLINE = {
    "test_auc": "AUC on test",
    "test_ndcg_at_10": "NDCG at 10 on test",
    "test_recall_at_10": "Recall at 10 on test",
}
"""A comparison of runs sorts the metrics, capitals first, so these copies lead it."""
_RETRY_AFTER = 30
Upload = Callable[[Store, str], str]
"""Makes a model the output of the run with this id, and returns the model's id."""


class TrackedRun:
    """What the store cannot take now waits in order, and is sent when it is back."""

    def __init__(self, store: Store) -> None:
        self.id = ""
        """Empty until the store has taken the run."""
        self._store, self._client = store, store.client
        self._waiting: deque[Callable[[], object]] = deque()
        self._retry_at = 0.0
        self._refusal = ""
        self._params_before: Mapping[str, str] = {}
        self._dataset: dict[str, str] = {}

    @property
    def is_complete(self) -> bool:
        return not (self._waiting or self._refusal)

    def log(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        step: int = 0,
    ) -> None:
        measured = [_metric(name, value, step) for name, value in (metrics or {}).items()]
        given = [Param(name, _text(value)) for name, value in (params or {}).items()]
        tagged = [RunTag(name, _text(value)) for name, value in (tags or {}).items()]

        def send() -> None:
            # MLflow refuses another spelling of a parameter that a resumed run already has.
            new = [param for param in given if param.key not in self._params_before]
            self._client.log_batch(self.id, measured, new, tagged)

        self._send(send)

    def log_curves(self, points: Sequence[tuple[str, float, int]]) -> None:
        """Log each name, value and step."""
        measured = [_metric(*point) for point in points]
        self._send(lambda: self._client.log_batch(self.id, measured))

    def complete_curve(self, name: str, values: Sequence[float]) -> None:
        """Log those steps of a curve, counted from 1, that an interruption kept from the store."""

        def send() -> None:
            logged = {metric.step for metric in self._client.get_metric_history(self.id, name)}
            missing = [_metric(name, v, n) for n, v in enumerate(values, 1) if n not in logged]
            self._client.log_batch(self.id, missing)

        if values:
            self._send(send)

    def log_dataset(self, dataset: Dataset) -> None:
        """Record the dataset as the run's input: its name, fingerprint, place and size."""
        profile = {
            "num_rows": len(dataset),
            "users": len(dataset.user_ids),
            "items": len(dataset.item_ids),
            "features": dataset.features.width,
            "encoder": dataset.encoder,
        }
        columns = [{"type": "string", "name": name} for name in ("user", "item", "photo")]
        described = MlflowDataset(
            dataset.label,
            dataset.fingerprint,
            "local",
            json.dumps({"uri": str(dataset.folder or "")}),
            json.dumps({"mlflow_colspec": columns}),
            json.dumps(profile),
        )
        used = DatasetInput(described, [InputTag("mlflow.data.context", "training")])
        self._dataset = {"dataset_name": described.name, "dataset_digest": described.digest}
        self._send(lambda: self._client.log_inputs(self.id, [used]))

    def log_folder(self, folder: Path) -> None:
        """Upload the files of a folder, which must stay until the run has ended."""
        self._send(lambda: self._client.log_artifacts(self.id, str(folder)))

    def log_outcome(self, metrics: Mapping[str, float], upload: Upload | None = None) -> None:
        """Log the final metrics. Where a model is uploaded, they go to it as well as to the run."""

        def send() -> None:
            about = {"model_id": upload(self._store, self.id), **self._dataset} if upload else {}
            measured = [_metric(name, value, 0, **about) for name, value in metrics.items()]
            self._client.log_batch(self.id, measured)

        self._send(send)
        # A run's page lists metrics as they came, which puts these under all the diagnostics.
        if headline := {name: metrics[name] for name in _HEADLINE if name in metrics}:
            note = ", ".join(f"{name} **{value:.4f}**" for name, value in headline.items())
            leading = {_HEADLINE[name]: value for name, value in headline.items()}
            self.log(tags={"mlflow.note.content": note}, metrics=leading)

    def _open(self, name: str, tags: Mapping[str, Any], resume: str | None) -> None:
        if resume and (before := self._store.active(resume)):
            self._client.set_tag(resume, OWNER, stamp())
            self._client.update_run(resume, status="RUNNING")
            if "ended_by" in before.data.tags:
                self._client.delete_tag(resume, "ended_by")
            self.id, self._params_before = resume, before.data.params
            return
        tags = {**tags, OWNER: stamp(), "puelvis.format": FORMAT, "code_version": code_version()}
        texts = {key: _text(value) for key, value in tags.items()}
        created = self._client.create_run(self._store.experiment_id, tags=texts, run_name=name)
        self.id = created.info.run_id

    def _end(self, status: str, reason: str = "") -> None:
        def send() -> None:
            # A run with a part missing must not pass for a finished one.
            ending = "FAILED" if self._refusal and status == "FINISHED" else status
            self._client.set_terminated(self.id, ending)
            if why := reason or self._refusal:
                self._client.set_tag(self.id, "ended_by", redact(why)[:1000])

        self._retry_at = 0
        self._send(send)

    def _send(self, call: Callable[[], object]) -> None:
        self._waiting.append(call)
        # A server may hang for a minute, and holds no lock for us.
        with nullcontext() if self._store.is_remote else uninterrupted():
            self._flush()

    def _flush(self) -> None:
        while self._waiting and (started := time.monotonic()) >= self._retry_at:
            try:
                self._waiting[0]()
            except Exception as error:  # Whatever the store does, the training is to be kept.
                if is_outage(error):
                    log.warning(
                        f"MLflow is not taking this run's records, so they wait: {brief(error)}"
                    )
                    # A server that hangs may cost the training a tenth of its time, at most.
                    now = time.monotonic()
                    self._retry_at = now + max(_RETRY_AFTER, 10 * (now - started))
                    return
                if not self._refusal:
                    self._refusal = f"MLflow refused a part of this run: {brief(error)}"
                    log.warning(self._refusal)
            self._waiting.popleft()


@contextmanager
def tracked(
    store: Store,
    name: str,
    tags: Mapping[str, Any],
    resume: str | None = None,
    on_open: Callable[[str], object] = lambda run_id: None,
) -> Iterator[TrackedRun]:
    """Open a run, or reopen the run `resume`, and end it with the status that the block earns.

    `on_open` gets the run's id as soon as it has one.
    """
    run = TrackedRun(store)
    run._send(lambda: run._open(name, tags, resume))
    if run._refusal:
        raise InputError(f"{run._refusal} Check MLFLOW_TRACKING_URI, and your rights there.")
    run._send(lambda: on_open(run.id))
    try:
        with heartbeat(lambda stamped: run.id and store.client.set_tag(run.id, OWNER, stamped)):
            yield run
    except BaseException as error:
        failed = isinstance(error, Exception) and not isinstance(error, Abandoned)
        run._end("FAILED" if failed else "KILLED", str(error) or type(error).__name__)
        raise
    run._end("FINISHED")


def _metric(name: str, value: float, step: int = 0, **about: str) -> Metric:
    return Metric(name, float(value), int(time.time() * 1000), step, **about)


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
