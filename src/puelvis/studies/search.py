"""The search for settings: each trial trains one cell of a space, and is scored on validation.

The paper tries the 25 cells of PAPER_GRID in a random order, on Barcelona. `Search.objective` is
one trial. The queue calls it once for each cell, however many workers share the search.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from itertools import count
from os import PathLike
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

import optuna
import pandas as pd
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, SuccessiveHalvingPruner
from optuna.trial import TrialState

from puelvis.compat.runs_0_1 import as_first_released, first_key
from puelvis.core.console import Progress
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.results import UI_HINT, Failure
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.evaluation.expected import BY_CHANCE
from puelvis.evaluation.paired import TITLES
from puelvis.io.files import as_path
from puelvis.io.options import TableOptions
from puelvis.io.text_table import Table
from puelvis.models import model_class
from puelvis.studies.queue import Backend, Studies, WorkQueue, extra_workers
from puelvis.studies.space import Cell, CellSampler, Space, cell_of, describe, read_space
from puelvis.studies.tracked import failure_recorded, finished_result, run_job
from puelvis.tracking import Abandoned
from puelvis.training.callbacks import BLOCKED_HINT, Epoch, Observer
from puelvis.training.fit import Hooks
from puelvis.training.job import Job
from puelvis.training.run import data_for

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun

log = logging.getLogger(__name__)

PAPER_GRID = {
    "lr": (1e-3, 5e-4, 1e-4, 5e-5, 1e-5),
    "dim": (64, 128, 256, 512, 1024),
}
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
        data = self.data
        dataset = data if isinstance(data, Dataset) else load_dataset(data, self.table_options)
        split, first = make_split(dataset, self.protocol), self.asked.but(**self.space.first)
        job = Job(dataset, split, first, self.protocol, "trial", self.hardware)
        if not data_for(job, "select").validation_cases:
            raise InputError(f"{dataset.name} has no validation case to judge settings on.")
        count_leaks(dataset, split)
        return job


def choose_space(
    given: Mapping[str, Any] | str | PathLike[str] | None, model: str
) -> Mapping[str, Any]:
    """Return the user's space, else the model's own, else the paper's."""
    if isinstance(given, str | PathLike):
        return read_space(as_path(given), model)
    spaces = (given, model_class(model).space, PAPER_GRID)
    return next(space for space in spaces if space is not None)


def run_search(plan: SearchPlan, backend: Backend) -> "SearchResult":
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
        self.done_before = [cell for cell, _ in self.queue.values()]

    def objective(self, trial: optuna.Trial) -> float:
        """Train with the trial's params, and return the validation metric. Test is never read."""
        cell = self.plan.space.in_order(cell_of(trial))
        job = replace(self.base, asked=self.plan.asked.but(**cell), study=self.queue.name)
        epochs = job.settings.epochs or job.settings.max_epochs
        # A worker may have died between finishing its run and telling the queue.
        result = finished_result(job, self.store) or run_job(
            job,
            self.store,
            name=f"{describe(cell)} ({job.method})",
            tags={"mlflow.parentRunId": self.queue.run_id},
            hooks=Hooks(
                observer=pruning_observer(trial, self.plan.pruner, self.plan.metric, epochs)
            ),
        )
        value = result.validation[self.plan.metric]
        log.info(f"{describe(cell)}: validation {TITLES[self.plan.metric]} {value:.4f}")
        return value

    def run(self) -> "SearchResult":
        """Do the cells that are not done yet, and wait for the other workers."""
        total = self.sampler.count
        skipped = sum(cell in self.done_before for cell in self.sampler.cells(self.queue.latest()))
        log.info(f"{self.base.dataset.label}: {total} cells, of which {skipped} are done.")
        hint = BLOCKED_HINT if self.base.settings.batching == "paper" else ""
        progress = Progress("Trials", total, skipped, every=0, if_long=hint)
        with self.parent_run() as parent:
            self.queue.work(self.pending_cells, self.objective, on_settled=progress.advance)
            result = self._result()
            if parent:
                self._record(parent, result)
        return result

    def pending_cells(self) -> list[Cell]:
        cells = self.sampler.cells(self.queue.latest())
        return [cell for cell in cells if cell not in self.done_before]

    def _result(self) -> "SearchResult":
        plan, space, queue = self.plan, self.plan.space, self.queue
        ranked = sorted(
            ((space.in_order(cell), value) for cell, value in queue.values()),
            key=lambda pair: (pair[1] is None, -(pair[1] or 0), space.place(pair[0])),
        )
        failed = (cell_of(last) for last in queue.latest() if last.state == TrialState.FAIL)
        failures = [(space.in_order(cell), why) for cell in failed if (why := queue.error(cell))]
        if not ranked or (best := ranked[0][1]) is None:
            reason = failures[0][1].splitlines()[-1] if failures else ""
            raise InputError(f"No trial finished. {reason}")

        cases, dataset = data_for(self.base, "select").validation_cases, self.base.dataset
        assert cases is not None
        chance, error = BY_CHANCE[plan.metric](cases.sizes, dataset.review[cases.targets])
        # The best of many cells beats chance by luck alone, so the bar rises with their number.
        beats_chance = bool(best > chance + error * NormalDist().inv_cdf(1 - 0.05 / len(ranked)))
        if not beats_chance:
            log.warning(
                f"The best cell ({best:.4f}) is no better than chance ({chance:.4f}, standard "
                f"error {error:.4f}). No benchmark will use it. Try more epochs, or --metric auc."
            )
        return SearchResult(
            city=dataset.name,
            synthetic=dataset.synthetic,
            model=plan.asked.model,
            given=plan.asked.given() | plan.protocol.given(),
            cells=ranked,
            failures=failures,
            metric=plan.metric,
            chance=chance,
            beats_chance=beats_chance,
            run_id=queue.run_id,
        )

    @property
    def _title(self) -> str:
        return f"search: {self.base.method} on {self.base.dataset.label}"

    @contextmanager
    def parent_run(self) -> Iterator["TrackedRun | None"]:
        """Open or reopen the MLflow run that the trials are children of."""
        if self.store is None:
            yield None
            return
        from puelvis.tracking.run import tracked

        base, queue, axes = self.base, self.queue, self.plan.space.axes
        tags = base.tags | {"kind": "search", "job": queue.name}
        with ExitStack() as stack:
            with queue.lock():
                opening = tracked(self.store, self._title, tags, queue.run_id, queue.remember_run)
                run = stack.enter_context(opening)
            run.log(params={name: v for name, v in base.params.items() if name not in axes})
            run.log_dataset(base.dataset)
            yield run

    def _record(self, run: "TrackedRun", result: "SearchResult") -> None:
        from puelvis.report.figures import save_figure, search_figure
        from puelvis.studies.tuned import findings_tags

        space = self.plan.space
        tags = findings_tags(self.base.dataset, result.cells)
        tags |= {"metric": result.metric, "beats_chance": result.beats_chance}
        tags |= {"mlflow.note.content": result.heading}
        tags |= {f"best_{name}": value for name, value in result.cells[0][0].items()}
        # Under its trials' name too, so that it shows in their column.
        best = dict.fromkeys([result.objective, f"best_{result.objective}"], result.value)
        run.log(tags=tags, metrics=best | {"chance": result.chance})
        with TemporaryDirectory() as folder:
            figure = search_figure(
                self._title, result.label, space.as_json(), result.cells, result.chance
            )
            save_figure(figure, Path(folder, "trials.png" if space.has_ranges else "heat_map.png"))
            run.log_folder(Path(folder))

    def _study_to_resume(self, base: Job, studies: Studies) -> tuple[Job, str]:
        """Return a study's first job and its name. A study whose run was deleted is left alone."""

        def name(key: str) -> str:
            pruner, by = self.plan.pruner, self.plan.search
            how: list[Any] = (
                [bool(pruner)] if by == "random" and pruner in (None, "median") else [pruner, by]
            )
            how += [] if self.plan.metric == "ndcg_at_10" else [self.plan.metric]
            named = digest(key, self.plan.space.as_json(), *how)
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


def pruning_observer(trial: optuna.Trial, pruner: str | None, metric: str, epochs: int) -> Observer:
    """Return what reports a trial's epochs to the pruner, and ends the trial if it is hopeless."""
    rung = 0

    def observe(epoch: Epoch) -> None:
        nonlocal rung
        # A low learning rate lengthens the plateau, so each trial gets a third of its epochs.
        thirds = 3 * epoch.number // epochs
        if not (pruner and epoch.validation and epoch.past_plateau and 0 < thirds < 3):
            return
        if pruner == "median":
            trial.report(epoch.validation[metric], epoch.number)
        elif thirds > rung:  # Optuna would compare one value at every rung up to the step.
            rung += 1
            trial.report(epoch.validation[metric], rung)
        else:
            return
        if trial.should_prune():
            raise Abandoned(f"Pruned after epoch {epoch.number}: it is behind the other trials.")

    return observe


@dataclass(frozen=True, repr=False, eq=False)
class SearchResult:
    """The trials of a search, and the settings that won on validation."""

    city: str
    synthetic: bool
    model: str
    given: dict[str, Any]
    """The settings and the protocol that were fixed."""
    cells: list[tuple[Cell, float | None]]
    """Best first. A pruned cell has no value."""
    failures: list[tuple[Cell, str]]
    """Each cell that failed, with its message or traceback."""
    metric: str
    """What was maximised: "ndcg_at_10" or "auc"."""
    chance: float
    """Its value for a random order."""
    beats_chance: bool
    """Whether the best cell is above chance, allowing for the number of cells."""
    run_id: str | None = None
    """The MLflow run that the trials are children of, unless it was not tracked."""

    @property
    def best(self) -> dict[str, Any]:
        """The best cell with all that was fixed: `puelvis.train(dataset, **result.best)`."""
        return self.given | dict(self.cells[0][0])

    @property
    def value(self) -> float:
        """The best cell's value on validation."""
        return self.cells[0][1] or 0.0

    @property
    def trials(self) -> pd.DataFrame:
        """One row per cell, best first: its settings, `validation_METRIC` and `state`."""
        rows = [
            {**cell, self.objective: value, "state": "pruned" if value is None else "complete"}
            for cell, value in self.cells
        ]
        return pd.DataFrame([*rows, *({**cell, "state": "failed"} for cell, _ in self.failures)])

    @property
    def objective(self) -> str:
        return f"validation_{self.metric}"

    @property
    def label(self) -> str:
        return f"validation {TITLES[self.metric]}"

    @property
    def name(self) -> str:
        return f"{self.model} on {self.city}" + (" (synthetic)" if self.synthetic else "")

    @property
    def heading(self) -> str:
        rival = "against" if self.beats_chance else "within the noise of"
        return (
            f"Best of {self.name}: {describe(self.cells[0][0])}. Validation {TITLES[self.metric]} "
            f"{self.value:.4f}, {rival} {self.chance:.4f} by chance."
        )

    @property
    def failure(self) -> Failure | None:
        message = "cells failed, as told above. The next run tries them again."
        return Failure(f"{len(self.failures)} {message}", 2) if self.failures else None

    def as_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "city": self.city,
            "synthetic": self.synthetic,
            "model": self.model,
            "best": self.cells[0][0],
            "metric": self.metric,
            "value": self.value,
            "chance": self.chance,
            "beats_chance": self.beats_chance,
            "trials": [{**cell, "value": value} for cell, value in self.cells],
        }

    def __str__(self) -> str:
        rows = [
            [describe(cell), "pruned" if value is None else f"{value:.4f}"]
            for cell, value in self.cells
        ]
        table = Table([self.name, self.label], [*rows, ["chance", f"{self.chance:.4f}"]])
        text = f"{table.plain()}\n\nBest: {describe(self.cells[0][0])}."
        advice = "The benchmark says whether it uses this search."
        if not self.beats_chance:
            advice = "That is within the noise of chance, so no benchmark will use it."
        return f"{text} {advice}\n{UI_HINT}" if self.run_id else text

    def __repr__(self) -> str:
        return f"{self.heading}\n{self.trials.to_string(max_rows=30)}"

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(self.heading)}</b></p>{self.trials.to_html(max_rows=30)}"
