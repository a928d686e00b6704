"""The search: distinct cells of a space, each trained and judged on validation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import NormalDist

from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, SuccessiveHalvingPruner
from optuna.trial import TrialState

from puelvis.core.console import Progress
from puelvis.core.errors import InputError
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.evaluation.expected import ndcg_by_chance
from puelvis.io.options import TableOptions
from puelvis.studies.draws import Plan
from puelvis.studies.findings import SearchResult
from puelvis.studies.options import Searching
from puelvis.studies.queue import Report, WorkQueue
from puelvis.studies.space import Cell, Space, describe
from puelvis.studies.storage import Studies
from puelvis.training.callbacks import BLOCKED_HINT, Epoch, Observer
from puelvis.training.fit import Hooks
from puelvis.training.job import Job
from puelvis.training.run import data_for, run

log = logging.getLogger(__name__)

METRIC = "ndcg_at_10"
Trial = Callable[[Job, Cell, Observer], float]
"""Trains one cell, and returns its validation METRIC."""
_PRUNERS: dict[str | None, Callable[[], BasePruner]] = {
    "median": partial(MedianPruner, n_startup_trials=3),
    # These two count in thirds of a trial's epochs, and keep half of the trials after each.
    "halving": partial(SuccessiveHalvingPruner, min_resource=1, reduction_factor=2),
    "hyperband": partial(HyperbandPruner, min_resource=1, max_resource=2, reduction_factor=2),
}


@dataclass(frozen=True)
class SearchJob:
    data: Dataset | Path
    asked: Settings
    protocol: Protocol
    table_options: TableOptions
    hardware: Hardware
    space: Space
    options: Searching

    def base(self) -> Job:
        """Open the data, and return the job of the space's first cell."""
        data = self.data
        dataset = data if isinstance(data, Dataset) else load_dataset(data, self.table_options)
        split, first = make_split(dataset, self.protocol), self.asked.but(**self.space.first)
        job = Job(dataset, split, first, self.protocol, "trial", self.hardware)
        if not data_for(job, "select").validation_cases:
            raise InputError(f"{dataset.name} has no validation case to judge settings on.")
        count_leaks(dataset, split)
        return job

    def queue(self, name: str, studies: Studies) -> WorkQueue:
        pruner = _PRUNERS.get(self.options.pruner)
        return WorkQueue(name, studies, self.space, pruner() if pruner else None)


def search_untracked(search: SearchJob) -> SearchResult:
    def trial(job: Job, cell: Cell, observer: Observer) -> float:
        return run(job, Hooks(observer=observer)).validation[METRIC]

    base, queue = search.base(), search.queue("search", Studies())
    run_trials(search, base, queue, trial)
    return conclude(search, base, queue)


def run_trials(
    search: SearchJob, base: Job, queue: WorkQueue, trial: Trial, *, is_helper: bool = False
) -> None:
    """Do the cells that are not done yet, until every worker has finished."""
    options, done = search.options, [cell for cell, _ in queue.values()]
    plan = Plan(queue, search.space, options.trials, search.asked.seed, options.search)

    def do(cell: Cell, report: Report) -> float:
        job = replace(base, asked=search.asked.but(**cell), study=queue.name)
        allowed = job.settings.epochs or job.settings.max_epochs
        value = trial(job, cell, reporter(options.pruner, allowed, report))
        log.info(f"{describe(cell)}: validation NDCG@10 {value:.4f}")
        return value

    def todo() -> list[Cell]:
        return [cell for cell in plan() if cell not in done]

    if is_helper:
        queue.work(todo, do, wait=False)
        return
    skipped = sum(cell in done for cell in plan())
    log.info(f"{base.dataset.label}: {plan.count} cells, of which {skipped} are done.")
    hint = BLOCKED_HINT if base.settings.batching == "paper" else ""
    progress = Progress("Trials", plan.count, skipped, every=0, if_long=hint)
    queue.work(todo, do, on_settled=progress.advance)


def reporter(pruner: str | None, allowed: int, report: Report) -> Observer:
    """Return what tells the pruner how a trial of so many `allowed` epochs is doing."""
    rung = 0

    def observe(epoch: Epoch) -> None:
        nonlocal rung
        # A low learning rate lengthens the plateau, so each trial gets a third of its epochs.
        thirds = 3 * epoch.number // allowed
        if not (pruner and epoch.validation and epoch.past_plateau and 0 < thirds < 3):
            return
        if pruner == "median":
            report(epoch.number, epoch.validation[METRIC], epoch.number)
        elif thirds > rung:  # Optuna would judge one value at every rung up to the step.
            rung += 1
            report(epoch.number, epoch.validation[METRIC], rung)

    return observe


def conclude(search: SearchJob, base: Job, queue: WorkQueue) -> SearchResult:
    space = search.space
    ranked = sorted(
        ((space.in_order(cell), value) for cell, value in queue.values()),
        key=lambda pair: (pair[1] is None, -(pair[1] or 0), space.place(pair[0])),
    )
    begun = (cell for cell, last in queue.latest().values() if last.state == TrialState.FAIL)
    failures = [(space.in_order(cell), why) for cell in begun if (why := queue.error(cell))]
    if not ranked or (best := ranked[0][1]) is None:
        raise InputError(
            f"No trial finished. {failures[0][1].splitlines()[-1] if failures else ''}"
        )

    cases, dataset = data_for(base, "select").validation_cases, base.dataset
    assert cases is not None
    chance, error = ndcg_by_chance(cases.sizes, dataset.review[cases.targets])
    # The best of many cells beats chance by luck alone, so the bar rises with their number.
    beats_chance = bool(best > chance + error * NormalDist().inv_cdf(1 - 0.05 / len(ranked)))
    if not beats_chance:
        log.warning(
            f"The best cell ({best:.4f}) is no better than chance ({chance:.4f}, standard error "
            f"{error:.4f}). Its settings may be noise: try more --epochs, or more data."
        )
    given, model = search.asked.given() | search.protocol.given(), search.asked.model
    return SearchResult(
        dataset.name, dataset.synthetic, model, given, ranked, failures, chance, beats_chance
    )
