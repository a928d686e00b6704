"""Runs a benchmark's plan under tracking: skips what is finished, and shares out the rest."""

import logging
from contextlib import suppress
from functools import partial
from itertools import groupby

from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.report.results import DatasetResults
from puelvis.studies.plan import BenchmarkPlan, Jobs
from puelvis.studies.queue import Cell, Report, WorkQueue
from puelvis.studies.runner import Runner
from puelvis.studies.tracked import as_begun, failure_recorded, finished_result, run_job
from puelvis.studies.tuned import tuned_settings
from puelvis.studies.workers import helpers
from puelvis.tracking.store import Store
from puelvis.training.job import Job
from puelvis.training.resolve import Overrides
from puelvis.training.result import Result

log = logging.getLogger(__name__)


def run_tracked(
    plan: BenchmarkPlan, *, storage: str | None, workers: int, tuned: bool
) -> list[DatasetResults]:
    with helpers(workers - 1, partial(_help, plan, storage, tuned)):
        return _TrackedRunner(plan, storage, tuned).run()


def _help(plan: BenchmarkPlan, storage: str | None, tuned: bool) -> None:
    runner = _TrackedRunner(plan, storage, tuned, is_helper=True)
    for name in plan.cities:
        runner.results = {}
        with suppress(InputError):  # The first worker meets it too, and reports it.
            runner.work(*runner.open(name), wait=False)


class _TrackedRunner(Runner):
    def __init__(
        self, plan: BenchmarkPlan, storage: str | None, tuned: bool, *, is_helper: bool = False
    ) -> None:
        super().__init__(plan)
        self.tuned, self.is_helper = tuned, is_helper
        self.store, self.queue = Store(), WorkQueue("benchmark", storage)

    def open(self, name: str) -> tuple[DatasetResults, Jobs]:
        jobs: Jobs = []
        with failure_recorded(self.store, name, unless=self.is_helper):
            city, planned = self.plan.open(name, self._tuned if self.tuned else None)
            for _, of_model in groupby(planned, lambda entry: entry[0].model):
                methods, theirs = zip(*of_model, strict=True)
                jobs += zip(methods, as_begun(theirs, self.store), strict=True)
        return city, jobs

    def work(self, city: DatasetResults, jobs: Jobs, *, wait: bool) -> bool:
        todo = {job.key: job for _, job in jobs if not self.result(job)}

        def do(cell: Cell, report: Report) -> float:
            job = todo[cell["job"]]
            # A worker may have died between finishing its run and saying so in the queue.
            if not (result := self.result(job)):
                tags = {"identical_vectors": city.statistics["identical_vectors"]}
                result = self.results[job.key] = run_job(job, self.store, tags=tags).without_model()
                log.info(f"{job.name}: test AUC {result.metrics['auc']:.3f}")
            return result.metrics["auc"]

        def count(runs: int) -> None:
            if not self.is_helper:
                self.count.advance(city.name, runs)

        return self.queue.work([{"job": key} for key in todo], do, wait=wait, on_settled=count)

    def result(self, job: Job, *, warn: bool = False) -> Result | None:
        """A run whose cases are lost is to be done again."""
        try:
            if job.key not in self.results and (found := finished_result(job, self.store)):
                self.results[job.key] = found
        except InputError as error:
            if warn:
                log.warning(f"{job.name} is run again. {error}")
        return super().result(job)

    def error(self, job: Job) -> str:
        return self.queue.error({"job": job.key}) or "MLflow does not have this run's cases."

    def _tuned(
        self, asked: Settings, dataset: Dataset, split: Split
    ) -> tuple[Overrides, list[str]]:
        tuned = tuned_settings(self.store, asked, dataset, split)
        return (tuned.values, tuned.source), tuned.passed_over
