"""Wraps a run in tracking: its MLflow run, its checkpoints, and finding it when it is done."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from puelvis.compat.runs_0_1 import all_keys, on_defaults_begun
from puelvis.core.errors import InputError
from puelvis.report.figures import save_run_figures
from puelvis.site.model import storage
from puelvis.studies.workspace import Workspace, claim_workspace
from puelvis.tracking.artifacts import CASES, read_cases
from puelvis.tracking.errors import Abandoned
from puelvis.tracking.logger import RunLogger
from puelvis.tracking.run import TrackedRun, tracked
from puelvis.tracking.store import Store
from puelvis.training.callbacks import Observer
from puelvis.training.fit import Hooks
from puelvis.training.job import Job
from puelvis.training.result import Result
from puelvis.training.run import run

log = logging.getLogger(__name__)


def run_job(
    job: Job,
    store: Store,
    tags: Mapping[str, Any] | None = None,
    hooks: Hooks | None = None,
    *,
    saves: bool = False,
) -> Result:
    """Do a job as one MLflow run, from its checkpoint if it has one.

    Where it `saves` the model for the user, that comes before anything that the store could refuse.
    """
    with _open_run(job, store, job.title, tags) as (record, workspace):
        result = _run_recorded(job, record, workspace, hooks or Hooks())
        if saves:
            job.moderation.save(result.model)
        if result.cases is not None:
            artifacts, counted = workspace.fresh("artifacts"), result.cases.query("counted")
            result.cases.to_parquet(artifacts / CASES, index=False)
            average = job.protocol.average
            save_run_figures(artifacts / "figures", job.name, result.metrics, counted, average)
            record.log_folder(artifacts)
        storage.save(result.model, kept := workspace.fresh("model"))
        record.log_model(kept, _prefixed("test_", result.metrics))
    return result


def run_trial(
    job: Job, store: Store, parent: str, observer: Observer, name: str
) -> dict[str, float]:
    """Run the select phase alone, and return its validation metrics. Test is never read."""
    with _open_run(job, store, name, {"mlflow.parentRunId": parent}) as (record, workspace):
        best = workspace.folder / "weights.safetensors"
        hooks = Hooks(best_weights=best, observer=observer)
        result = _run_recorded(job, record, workspace, hooks)
        shutil.copy(best, artifacts := workspace.fresh("artifacts"))
        record.log_folder(artifacts)
    return result.validation


def finished_result(job: Job, store: Store) -> Result | None:
    """Return a job's result, without its model, where an earlier command has finished it."""
    if not (found := next(filter(None, map(store.finished, all_keys(job))), None)):
        return None
    cases, logged = read_cases(store, found), found.data.metrics
    if "user_photos" in cases:  # A run without this count has the filters in its key.
        cases["counted"] = job.protocol.counts(cases["user_photos"], cases["candidates"])

    def named(prefix: str) -> dict[str, float]:
        return {n.removeprefix(prefix): v for n, v in logged.items() if n.startswith(prefix)}

    epochs = int(logged["epochs"])
    return Result(
        job, epochs, cases, named("validation_"), named("sampler_"), run_id=found.info.run_id
    )


def as_begun(jobs: Sequence[Job], store: Store) -> list[Job]:
    """Keep a method's seeds on the defaults with which any of them was begun."""

    def is_begun(job: Job) -> bool:
        return Workspace.of(job).is_begun or any(map(store.finished, all_keys(job)))

    return on_defaults_begun(jobs, is_begun)


@contextmanager
def failure_recorded(store: Store, city: str, *, unless: bool = False) -> Iterator[None]:
    """Leave a failed run where bad data stops the work before it has a run of its own."""
    try:
        yield
    except InputError:
        if unless:
            raise
        with tracked(store, city, {"kind": "test", "city": city}):
            raise


def _run_recorded(job: Job, record: TrackedRun, workspace: Workspace, hooks: Hooks) -> Result:
    logger = partial(RunLogger, record)
    result = run(job, replace(hooks, folder=workspace.folder, logger=logger))
    for name, losses in result.losses.items():
        record.complete_curve(name, losses)
    found = _prefixed("validation_", result.validation) | _prefixed("sampler_", result.diagnostics)
    record.log(metrics=found | {"epochs": result.epochs})
    return replace(result, run_id=record.id or None)


def _prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {prefix + name: value for name, value in metrics.items()}


@contextmanager
def _open_run(
    job: Job, store: Store, name: str, tags: Mapping[str, Any] | None
) -> Iterator[tuple[TrackedRun, Workspace]]:
    with claim_workspace(job) as workspace:
        tags = {**job.tags, **(tags or {})}
        try:
            with tracked(store, name, tags, workspace.run_id, workspace.remember) as record:
                record.log(params=job.params)
                record.log_dataset(job.dataset)
                yield record, workspace
        except Abandoned:
            workspace.discard()
            raise
        except InputError:
            if not workspace.is_begun:
                workspace.discard()
            raise
        if record.is_complete:
            workspace.discard()
        else:
            log.warning(
                f"MLflow does not have all of the run {name!r}. The result is kept in "
                f"{workspace.folder}; run the same command again to send it, without retraining."
            )
