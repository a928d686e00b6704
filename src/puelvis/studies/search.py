"""The search for settings: each trial trains one cell of a space, and is scored on validation.

The paper tries the 25 cells of PAPER_GRID in a random order, on Barcelona. `Search.objective` is
one trial. The queue calls it once for each cell, however many workers share the search.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import optuna
import pytorch_lightning as pl
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, SuccessiveHalvingPruner

from puelvis.compat.runs_0_1 import as_first_released, first_key
from puelvis.core.console import Progress
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.evaluation.paired import TITLES
from puelvis.io.files import StrPath, as_path
from puelvis.io.tables import TableOptions
from puelvis.models import model_class
from puelvis.studies.findings import SearchResult, collect_result, record_result
from puelvis.studies.queue import Backend, Studies, WorkQueue, extra_workers
from puelvis.studies.space import Cell, CellSampler, Space, cell_of, describe, read_space
from puelvis.studies.tracked import failure_recorded, finished_result, run_job
from puelvis.tracking import Abandoned
from puelvis.training.callbacks import is_past_plateau
from puelvis.training.job import Hooks, Job
from puelvis.training.resolve import speed_hint, unused
from puelvis.training.run import data_for

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun

PAPER_GRID = {"lr": (1e-3, 5e-4, 1e-4, 5e-5, 1e-5), "dim": (64, 128, 256, 512, 1024)}
"""What is searched, unless the model or the user gives another space."""
PRUNERS: dict[str | None, Callable[[], BasePruner]] = {
    "median": partial(MedianPruner, n_startup_trials=3),
    # These two count in thirds of a trial's epochs, and keep half of the trials after each.
    "halving": partial(SuccessiveHalvingPruner, min_resource=1, reduction_factor=2),
    "hyperband": partial(HyperbandPruner, min_resource=1, max_resource=2, reduction_factor=2),
}


@dataclass(frozen=True)
class SearchPlan:
    """What to search. Each worker gets a copy."""

    data: Dataset | Path
    asked: Settings
    protocol: Protocol
    table_options: TableOptions
    hardware: Hardware
    space: Space
    trials: int = 25
    search: Literal["random", "tpe"] = "random"
    pruner: str | None = None
    metric: str = "ndcg_at_10"

    def first_job(self) -> Job:
        """Load the data, and return the job of the space's first cell."""
        dataset = load_dataset(self.data, self.table_options)
        split, first = make_split(dataset, self.protocol), self.asked.but(**self.space.first)
        job = Job(dataset, split, first, self.protocol, "trial", self.hardware)
        if not data_for(job, "select").validation_cases:
            raise InputError(f"{dataset.name} has no validation case to judge settings on.")
        varied = {name for name in self.space.axes if name not in self.asked.given()}
        if "batching" not in varied and (idle := varied & {*unused(first, job.settings)}):
            raise InputError(f"{min(idle)} makes no difference here, so it cannot be searched.")
        count_leaks(dataset, split)
        return job


def choose_space(given: Mapping[str, Any] | StrPath | None, model: str) -> Mapping[str, Any]:
    """Return the user's space, else the model's own, else the paper's."""
    if isinstance(given, str | PathLike):
        return read_space(as_path(given), model)
    spaces = (given, model_class(model).space, PAPER_GRID)
    return next(space for space in spaces if space is not None)


def run_search(plan: SearchPlan, backend: Backend) -> SearchResult:
    with extra_workers(backend.workers - 1, partial(_help, plan, backend)):
        return Search(plan, backend).run()


def _help(plan: SearchPlan, backend: Backend) -> None:
    search = Search(plan, backend, is_helper=True)
    with search.parent_run():
        search.queue.work(search.pending_cells, search.objective, wait=False)


class Search:
    """One worker's part in a search: an Optuna study, and an MLflow run for each trial."""

    def __init__(self, plan: SearchPlan, backend: Backend, *, is_helper: bool = False) -> None:
        self.plan, self.store, studies = plan, backend.store(), backend.studies()
        with failure_recorded(None if is_helper else self.store, plan.data.name):
            self.base, name = self._study_to_resume(plan.first_job(), studies)
        pruner = PRUNERS[plan.pruner]() if plan.pruner else None
        self.queue = WorkQueue(name, studies, plan.space, pruner)
        defaults = replace(self.base, asked=plan.asked).settings.model_dump(mode="json")
        self.sampler = CellSampler(plan.space, plan.trials, plan.asked.seed, plan.search, defaults)
        self.title = f"search: {self.base.method} on {self.base.dataset.label}"
        self.done_before = [cell for cell, _ in self.queue.values()]

    def objective(self, trial: optuna.Trial) -> float:
        """Train with the trial's params, and return the validation metric. Test is never read."""
        plan, cell = self.plan, self.plan.space.in_order(cell_of(trial))
        job = replace(self.base, asked=plan.asked.but(**cell), study=self.queue.name)
        pruning = [Pruning(trial, plan.pruner, plan.metric)] if plan.pruner else []
        # A worker may have died between finishing its run and telling the queue.
        result = finished_result(job, self.store) or run_job(
            job,
            self.store,
            name=f"{describe(cell)} ({job.method})",
            tags={"mlflow.parentRunId": self.queue.run_id},
            hooks=Hooks(callbacks=pruning),
        )
        value = result.validation[plan.metric]
        log.info(f"{describe(cell)}: validation {TITLES[plan.metric]} {value:.4f}")
        return value

    def run(self) -> SearchResult:
        """Do the cells that are not done yet, and wait for the other workers."""
        total = self.sampler.count
        skipped = sum(cell in self.done_before for cell in self.sampler.cells(self.queue.latest()))
        log.info(f"{self.base.dataset.label}: {total} cells, of which {skipped} are done.")
        hint = speed_hint(self.base.settings)
        progress = Progress("Trials", total, skipped, every=0, if_long=hint)
        with self.parent_run() as parent:
            self.queue.work(self.pending_cells, self.objective, progress)
            result = collect_result(self.queue, self.base, self.plan.asked, self.plan.metric)
            if parent:
                record_result(parent, self.title, result, self.plan.space, self.base.dataset)
        return result

    def pending_cells(self) -> list[Cell]:
        cells = self.sampler.cells(self.queue.latest())
        return [cell for cell in cells if cell not in self.done_before]

    @contextmanager
    def parent_run(self) -> Iterator["TrackedRun | None"]:
        base, queue, axes = self.base, self.queue, self.plan.space.axes
        tags = base.tags | {"kind": "search", "job": queue.name}
        with queue.parent_run(self.store, self.title, tags) as run:
            if run:
                queue.remember_run(run.id)
                run.log(params={name: v for name, v in base.params.items() if name not in axes})
                run.log_dataset(base.dataset)
            yield run

    def _study_to_resume(self, base: Job, studies: Studies) -> tuple[Job, str]:
        """Return a study's first job and its name. A study whose run was deleted is left alone."""

        def name(key: str) -> str:
            pruner, by = self.plan.pruner, self.plan.search
            how = [bool(pruner)] if by == "random" and pruner in (None, "median") else [pruner, by]
            metric = [] if self.plan.metric == "ndcg_at_10" else [self.plan.metric]
            named = digest(key, self.plan.space.as_json(), *how, *metric)
            return f"tune-{base.dataset.name}-{base.settings.model}-{named}"

        def is_deleted(study: str) -> bool:
            run_id = (studies.attributes(study) or {}).get("run_id")
            return bool(run_id and self.store and not self.store.active(run_id))

        for job in (base, as_first_released(base)):
            old = (key := first_key(job)) and name(key)
            if old and studies.attributes(old) and not is_deleted(old):
                return job, old
        fresh = (name(base.key) + (f"-{number}" if number > 1 else "") for number in count(1))
        return base, next(study for study in fresh if not is_deleted(study))


class Pruning(pl.Callback):
    """Reports a trial's validation to its pruner, and ends the trial if it is hopeless."""

    def __init__(self, trial: optuna.Trial, pruner: str, metric: str) -> None:
        self.trial, self.pruner, self.metric, self.rung = trial, pruner, metric, 0

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            epoch, value = trainer.current_epoch + 1, trainer.callback_metrics[f"val_{self.metric}"]
            # A low learning rate lengthens the plateau, so each trial gets a third of its epochs.
            thirds = 3 * epoch // trainer.max_epochs
            if 0 < thirds < 3 and is_past_plateau(module, epoch):
                self.report(float(value), epoch, thirds)

    def report(self, value: float, epoch: int, thirds: int) -> None:
        if self.pruner == "median":
            self.trial.report(value, epoch)
        elif thirds > self.rung:  # Optuna would compare one value at every rung up to the step.
            self.rung += 1
            self.trial.report(value, self.rung)
        else:
            return
        if self.trial.should_prune():
            raise Abandoned(f"Pruned after epoch {epoch}: it is behind the other trials.")
