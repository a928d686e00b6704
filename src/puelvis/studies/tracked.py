"""One tracked run: select, refit, score test once, and save the model."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis.core.errors import InputError
from puelvis.core.settings import Hardware
from puelvis.evaluation.cases import rank_cases
from puelvis.evaluation.metrics import summarise
from puelvis.explainer import saved
from puelvis.explainer.catalogue import assemble
from puelvis.models.base import Scorer
from puelvis.ranking.ranker import Ranker, encode_all
from puelvis.reports.figures import save_run_figures
from puelvis.sampling.diagnostics import diagnose
from puelvis.studies.job import Job
from puelvis.studies.workspace import Workspace, claim_workspace
from puelvis.tracking.artifacts import CASES, pack_model
from puelvis.tracking.run import Abandoned, TrackedRun, tracked
from puelvis.tracking.store import Store
from puelvis.training.checkpoint import Course
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.fit import Epoch, Observer, device_for, fit

log = logging.getLogger(__name__)

_LOSS = {"select": "select_loss", "refit": "train_loss", "all": "train_loss"}


@dataclass(frozen=True)
class Outcome:
    run_id: str
    epochs: int
    cases: pd.DataFrame | None
    metrics: dict[str, float] | None
    diagnostics: dict[str, float]


def run_job(
    job: Job, store: Store, out: Path | None = None, tags: Mapping[str, Any] | None = None
) -> Outcome:
    with _open_run(job, store, tags) as (run, workspace):
        data = job.data("all" if job.goal == "all-data" else "refit")
        counted = data.cases.counted(job.protocol) if job.goal == "test" else None
        scorer, epochs = _fit_phases(job, data, workspace, run)
        diagnostics = _diagnose(job, data, run)
        data.release()

        encoded = encode_all(scorer, job.dataset.features, device_for(job.hardware))
        artifacts, cases, metrics = workspace.fresh("artifacts"), None, None
        if counted is not None:
            ranker = Ranker(scorer, encoded, data.cases.people)
            cases = rank_cases(ranker, data.cases, control=True).assign(counted=counted)
            metrics = summarise(cases[counted], job.protocol.average)
            metrics["dropped_cases"] = data.cases.dropped
            run.log(metrics={f"test_{name}": value for name, value in metrics.items()})
            cases.to_parquet(artifacts / CASES, index=False)
            save_run_figures(
                artifacts / "figures", job.name, metrics, cases[counted], job.protocol.average
            )

        model = assemble(scorer.cpu(), encoded, data.train, job.dataset, data.fold, run.id)
        saved.save(model, kept := workspace.fresh("model"))
        if out:
            saved.save(model, out)
        pack_model(kept, artifacts / "model")
        run.log_folder(artifacts)
    return Outcome(run.id, epochs, cases, metrics, diagnostics)


def run_trial(job: Job, store: Store, parent: str, observer: Observer) -> dict[str, float]:
    """Run the select phase alone, and return its validation metrics. Test is never read."""
    with _open_run(job, store, {"mlflow.parentRunId": parent}) as (run, workspace):
        data = job.data("select")
        course = _select(job, data, workspace, run, observer)
        _diagnose(job, data, run)
        artifacts = workspace.fresh("artifacts")
        (artifacts / "weights.safetensors").hardlink_to(workspace.folder / "weights.safetensors")
        run.log_folder(artifacts)
    return course.best


def is_follower(hardware: Hardware) -> bool:
    """Whether this process only lends its device to a training that another one tracks."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID")
    return hardware.processes > 1 and any(os.environ.get(name, "0") != "0" for name in ranks)


def follow(job: Job) -> None:
    data = job.data("all" if job.goal == "all-data" else "refit")
    _fit_phases(job, data, Workspace.of(job.key), None)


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


@contextmanager
def _open_run(
    job: Job, store: Store, tags: Mapping[str, Any] | None
) -> Iterator[tuple[TrackedRun, Workspace]]:
    with claim_workspace(job.key, may_have_twin=job.hardware.processes == 1) as workspace:
        try:
            with tracked(store, job.name, {**job.tags, **(tags or {})}, workspace.run_id) as run:
                workspace.remember(run.id)
                run.log(params=job.params)
                yield run, workspace
        except Abandoned:
            workspace.discard()
            raise
        except InputError:
            if not any(workspace.folder.glob("*.safetensors")):
                workspace.discard()
            raise
        if run.is_complete:
            workspace.discard()
        else:
            log.warning(
                f"MLflow does not have all of run {run.id}. The result is kept in "
                f"{workspace.folder}; run the same command again to send it, without retraining."
            )


def _fit_phases(
    job: Job, data: PhotoDataModule, workspace: Workspace, run: TrackedRun | None
) -> tuple[Scorer, int]:
    epochs = job.settings.epochs
    if epochs is None and len((selection := job.data("select")).cases):
        epochs = _select(job, selection, workspace, run).best_epoch
        selection.release()
    elif epochs is None:
        epochs = job.settings.max_epochs
        log.warning(f"{job.dataset.name} has no validation case, so all {epochs} epochs are run.")
    if run:
        run.log(metrics={"epochs": epochs})
    return _fit(job, data, epochs, workspace, run)[0], epochs


def _select(
    job: Job,
    data: PhotoDataModule,
    workspace: Workspace,
    run: TrackedRun | None,
    observer: Observer | None = None,
) -> Course:
    epochs = job.settings.max_epochs if job.settings.epochs is None else job.settings.epochs
    course = _fit(job, data, epochs, workspace, run, observer)[1]
    if run:
        chosen = {f"validation_{name}": value for name, value in course.best.items()}
        run.log(metrics=chosen | {"epochs": course.best_epoch})
    return course


def _fit(
    job: Job,
    data: PhotoDataModule,
    epochs: int,
    workspace: Workspace,
    run: TrackedRun | None,
    observer: Observer | None = None,
) -> tuple[Scorer, Course]:
    def report(epoch: Epoch) -> None:
        metrics = {f"epoch_validation_{name}": value for name, value in epoch.validation.items()}
        if epoch.loss is not None:
            metrics[_LOSS[epoch.phase]] = epoch.loss
        if run:
            run.log(metrics=metrics, step=epoch.number)
        if observer:
            observer(epoch)

    scorer, course = fit(
        data,
        epochs,
        hardware=job.hardware,
        folder=workspace.folder,
        observer=report,
        keep_best=job.goal == "trial",
    )
    if run:
        run.complete_curve(_LOSS[data.phase], course.losses)
    return scorer, course


def _diagnose(job: Job, data: PhotoDataModule, run: TrackedRun) -> dict[str, float]:
    if not job.is_trained:
        return {}
    diagnostics = diagnose(job.dataset, data.batcher)
    run.log(metrics={f"sampler_{name}": value for name, value in diagnostics.items()})
    return diagnostics
