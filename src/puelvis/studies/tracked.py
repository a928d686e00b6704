"""Does a job as an MLflow run, with checkpoints, and finds it again when it is done.

Where the store is None, the same calls record and write nothing, and import no MLflow.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from puelvis.compat.runs_0_1 import all_keys, as_first_released, first_key
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.io.files import check_format, home, read_json, write_json
from puelvis.tracking import Abandoned
from puelvis.training.checkpoint import save_tensors
from puelvis.training.job import Hooks, Job, Result, fit_in_closed_form
from puelvis.training.resources import COST

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun, Upload
    from puelvis.tracking.store import Store

FORMAT = 1
"""Of a workspace."""
_WEIGHTS = "weights.safetensors"


def run_job(
    job: Job,
    store: Store | None,
    *,
    name: str | None = None,
    tags: Mapping[str, Any] | None = None,
    hooks: Hooks | None = None,
    log_model: Callable[[Result, Path], Upload | None] | None = None,
) -> Result:
    """Do a job as one run, from its checkpoint if it has one.

    The run keeps its cases and its scorer's weights. With `log_model`, which gets the result and an
    empty folder before anything that the store could refuse, it keeps figures and that model.
    """
    if store is None:
        return _run(job, hooks)
    with _open_run(job, store, name or job.title, tags or {}) as (record, workspace):
        hooks = replace(
            hooks or Hooks(),
            folder=workspace.folder,
            best_weights=workspace.folder / _WEIGHTS if job.goal == "trial" else None,
            log_curves=record.log_curves,
        )
        result = _run(job, hooks)
        result.run_id = record.id or None
        upload = log_model(result, workspace.fresh("model")) if log_model else None

        for curve, losses in result.losses.items():
            record.complete_curve(curve, losses)
        metrics = _add_prefix("validation_", result.validation) | {"epochs": result.epochs}
        record.log(metrics=metrics | _add_prefix("sampler_", result.diagnostics) | result.cost)
        record.log_folder(_write_artifacts(result, workspace, has_model=bool(log_model)))
        tested = {name: value for name, value in result.metrics.items() if name not in COST}
        record.log_outcome(_add_prefix("test_", tested), upload)
    return result


def finished_result(job: Job, store: Store | None) -> Result | None:
    """Return a job's result, without its model, where an earlier command has finished it."""
    if not (store and (found := next(filter(None, map(store.finished, all_keys(job))), None))):
        return None
    from puelvis.tracking.store import read_cases

    cases, logged = read_cases(store, found) if job.goal == "test" else None, found.data.metrics
    if cases is not None and "user_photos" in cases:  # Without it, the filters are in the key.
        cases["counted"] = job.protocol.counts(cases["user_photos"], cases["candidates"])

    def named(prefix: str) -> dict[str, float]:
        return {n.removeprefix(prefix): v for n, v in logged.items() if n.startswith(prefix)}

    epochs, run_id = int(logged["epochs"]), found.info.run_id
    validation, cost = named("validation_"), {n: logged[n] for n in COST if n in logged}
    return Result(job, epochs, cases, validation, named("sampler_"), run_id=run_id, cost=cost)


def with_original_defaults(jobs: Sequence[Job], store: Store | None) -> list[Job]:
    """Keep a method's seeds on the first release's defaults, if that release began any of them."""
    earlier = [as_first_released(job) for job in jobs]
    if store is None or earlier[0].key == jobs[0].key:
        return list(jobs)

    def is_begun(job: Job) -> bool:
        return Workspace.of(job).is_begun or any(map(store.finished, all_keys(job)))

    return earlier if any(map(is_begun, earlier)) and not any(map(is_begun, jobs)) else list(jobs)


def with_original_recipe(job: Job) -> Job:
    """Where the first release left this training unfinished, go on with the recipe that it had."""
    earlier = as_first_released(job, with_faults=True)
    if earlier.key == job.key or not Workspace.of(earlier).is_begun:
        return job
    log.warning("This finishes a training that the first release began, with its recipe.")
    return earlier


@contextmanager
def failure_recorded(store: Store | None, city: str) -> Iterator[None]:
    """Leave a failed run where bad data stops the work before it has a run of its own."""
    try:
        yield
    except InputError:
        if store is None:
            raise
        from puelvis.tracking.run import tracked

        with tracked(store, city, {"kind": "test", "city": city}):
            raise


def _run(job: Job, hooks: Hooks | None) -> Result:
    """Importing Lightning takes longer than all of a job that needs none."""
    if job.goal == "all-data" and job.skips_epochs:
        return fit_in_closed_form(job)
    from puelvis.training.run import run

    return run(job, hooks)


@contextmanager
def _open_run(
    job: Job, store: Store, name: str, tags: Mapping[str, Any]
) -> Iterator[tuple[TrackedRun, Workspace]]:
    from puelvis.tracking.run import tracked

    with _claim_workspace(job) as workspace:
        tags = {**job.tags, **tags}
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


def _write_artifacts(result: Result, workspace: Workspace, *, has_model: bool) -> Path:
    from puelvis.tracking.store import CASES

    folder, job = workspace.fresh("artifacts"), result.job
    if result.fitted is None:
        shutil.copy(workspace.folder / _WEIGHTS, folder)
    elif not has_model:
        save_tensors(folder / _WEIGHTS, result.fitted.weights)
    if result.cases is not None:
        result.cases.to_parquet(folder / CASES, index=False)
    if result.cases is not None and has_model:
        from puelvis.report.figures import save_run_figures

        counted, average = result.cases.query("counted"), job.protocol.average
        save_run_figures(folder / "figures", job.name, result.metrics, counted, average)
    return folder


def _add_prefix(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {prefix + name: value for name, value in metrics.items()}


@dataclass(frozen=True)
class Workspace:
    """The folder in which an unfinished run keeps what it needs to go on."""

    folder: Path

    @classmethod
    def of(cls, job: Job, twin: int = 0) -> Workspace:
        """A run has logged its filters, so it can only go on under the same ones."""
        work, ending = home(create=False) / "work", f"-{twin}" if twin else ""
        first = cls(work / f"{first_key(job)}{ending}")
        name = digest(job.key, job.protocol.model_dump())
        return first if first.folder.exists() else cls(work / f"{name}{ending}")

    @property
    def is_begun(self) -> bool:
        return any(self.folder.glob("*.safetensors"))

    @property
    def run_id(self) -> str | None:
        path = self.folder / "run.json"
        try:
            stored = read_json(path)
        except (FileNotFoundError, InputError):
            return None
        check_format(stored, FORMAT, path)
        return stored.get("run_id")

    def remember(self, run_id: str) -> None:
        write_json(self.folder / "run.json", {"format": FORMAT, "run_id": run_id})

    def fresh(self, name: str) -> Path:
        """Return an empty folder inside."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def _claim_workspace(job: Job) -> Iterator[Workspace]:
    """Lock the run's folder. The same command started twice at once gets a second one."""
    for twin in count():
        workspace = Workspace.of(job, twin)
        lock = FileLock(workspace.folder.with_suffix(".lock"), blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
        if job.hardware.processes > 1:
            raise InputError("This training is already running here. Wait for it, or stop it.")
    try:
        workspace.folder.mkdir(parents=True, exist_ok=True)
        for leftover in [*workspace.folder.glob(".*.partial.*"), *workspace.folder.glob(".tmp*")]:
            leftover.unlink()
        yield workspace
    finally:
        lock.release()
