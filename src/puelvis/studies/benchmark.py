"""Runs a benchmark's plan under tracking: skips what is finished, and shares out the rest."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby

from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.reports.results import City, Gap
from puelvis.studies.plan import Count, Jobs, Plan, add, announce, broken
from puelvis.studies.queue import Cell, Report, WorkQueue
from puelvis.studies.tracked import as_begun, failure_recorded, finished_result, run_job
from puelvis.studies.tuned import tuned_settings
from puelvis.studies.workers import helpers
from puelvis.tracking.store import Store
from puelvis.training.callbacks import BLOCKED_HINT
from puelvis.training.job import Job
from puelvis.training.resolve import Advice
from puelvis.training.result import Result

log = logging.getLogger(__name__)


def run_tracked(plan: Plan, *, storage: str | None, workers: int, tuned: bool) -> list[City]:
    with helpers(workers - 1, partial(_help, plan, storage, tuned)):
        worker = _Worker(plan, storage, tuned)
        # A first pass never waits for another worker, so that all of them stay busy.
        cities = {name: worker.city(name, wait=False) for name in plan.cities}
        finished = [city or worker.city(name, wait=True) for name, city in cities.items()]
    return [city for city in finished if city]


def _help(plan: Plan, storage: str | None, tuned: bool) -> None:
    worker = _Worker(plan, storage, tuned)
    for name in plan.cities:
        with suppress(InputError):  # The first worker meets it too, and reports it.
            worker.work(*worker.open(name), wait=False)


class _Worker:
    def __init__(self, plan: Plan, storage: str | None, tuned: bool) -> None:
        self.plan, self.tuned, self.count = plan, tuned, Count(plan)
        self.store, self.queue = Store(), WorkQueue("benchmark", storage)
        self.results: dict[str, Result] = {}
        """By job key, for the city at hand, since a result holds on to its dataset."""

    def city(self, name: str, *, wait: bool) -> City | None:
        """Do the city's open runs. Return None while another worker still has one of them."""
        try:
            with failure_recorded(self.store, name):
                city, jobs = self.open(name)
            if not wait:
                self._begin(city, jobs)
            if not self.work(city, jobs, wait=wait, on_settled=partial(self.count.advance, name)):
                return None
            self._collect(city, jobs)
        except Exception as error:  # One city must not stop the others.
            city = broken(name, error)
        self.count.finish(name)
        return city

    def open(self, name: str) -> tuple[City, Jobs]:
        self.results = {}
        city, planned = self.plan.open(name, self._advise if self.tuned else None)
        jobs: Jobs = []
        for _, of_model in groupby(planned, lambda entry: entry[0].model):
            methods, theirs = zip(*of_model, strict=True)
            jobs += zip(methods, as_begun(theirs, self.store), strict=True)
        return city, jobs

    def work(
        self,
        city: City,
        jobs: Jobs,
        *,
        wait: bool,
        on_settled: Callable[[int], None] = lambda count: None,
    ) -> bool:
        todo = {job.key: job for _, job in jobs if not self._result(job)}

        def do(cell: Cell, report: Report) -> float:
            job = todo[cell["job"]]
            # A worker may have died between finishing its run and saying so in the queue.
            if not (result := self._result(job)):
                tags = {"identical_vectors": city.statistics["identical_vectors"]}
                result = self.results[job.key] = run_job(job, self.store, tags=tags).without_model()
                log.info(f"{job.name}: test AUC {result.metrics['auc']:.3f}")
            return result.metrics["auc"]

        return self.queue.work([{"job": key} for key in todo], do, wait=wait, on_settled=on_settled)

    def _advise(self, asked: Settings, dataset: Dataset, split: Split) -> tuple[Advice, list[str]]:
        tuned = tuned_settings(self.store, asked, dataset, split)
        return (tuned.values, tuned.source), tuned.passed_over

    def _begin(self, city: City, jobs: Jobs) -> None:
        announce(city, jobs)
        if finished := sum(self._result(job, warn=True) is not None for _, job in jobs):
            log.info(f"{city.label}: skipping {finished} runs that are already finished.")
        self.count.start(city.name, len(jobs), finished)
        if any(job.settings.batching == "paper" for _, job in jobs):
            self.count.progress.if_long = BLOCKED_HINT

    def _result(self, job: Job, *, warn: bool = False) -> Result | None:
        """Return the job's result, if any. A run whose cases are lost is to be done again."""
        try:
            if job.key not in self.results and (found := finished_result(job, self.store)):
                self.results[job.key] = found
        except InputError as error:
            if warn:
                log.warning(f"{job.name} is run again. {error}")
        return self.results.get(job.key)

    def _collect(self, city: City, jobs: Jobs) -> None:
        for method, job in jobs:
            if result := self._result(job):
                add(city, method, result)
            else:
                why = self.queue.error({"job": job.key}) or "MLflow does not have this run's cases."
                city.gaps.append(Gap(why, method, job.settings.seed))
