"""Runs a benchmark's plan in this process, and keeps nothing on disk."""

import logging
import traceback

from puelvis.core.console import Progress
from puelvis.core.errors import InputError, redact
from puelvis.report.results import DatasetResults, FailedRun, Method, Run
from puelvis.studies.plan import BenchmarkPlan, Jobs
from puelvis.training.callbacks import BLOCKED_HINT
from puelvis.training.job import Job
from puelvis.training.result import Result
from puelvis.training.run import run

log = logging.getLogger(__name__)


class Runner:
    """A subclass may keep the results elsewhere, and share the work with other processes."""

    def __init__(self, plan: BenchmarkPlan) -> None:
        self.plan, self.count = plan, _RunCounter(plan)
        self.results: dict[str, Result] = {}
        """By job key, for the city at hand, since a result holds on to its dataset."""
        self._errors: dict[str, str] = {}

    def run(self) -> list[DatasetResults]:
        # A first pass never waits for another worker, so that all of them stay busy.
        cities = {name: self._city(name, wait=False) for name in self.plan.cities}
        finished = [city or self._city(name, wait=True) for name, city in cities.items()]
        return [city for city in finished if city]

    def open(self, name: str) -> tuple[DatasetResults, Jobs]:
        return self.plan.open(name)

    def work(self, city: DatasetResults, jobs: Jobs, *, wait: bool) -> bool:
        """Do the jobs that lack a result. Return False while another worker has one of them."""
        for method, job in jobs:
            try:
                self.results[job.key] = run(job).without_model()
            except Exception as error:  # One run must not stop the others.
                self._errors[job.key] = _reason(error)
                log.error(f"{city.label}, {FailedRun(_reason(error), method, job.settings.seed)}")
            self.count.advance(city.name)
        return True

    def result(self, job: Job, *, warn: bool = False) -> Result | None:
        """Return the job's result, if it has one. With `warn`, say where one was lost."""
        return self.results.get(job.key)

    def error(self, job: Job) -> str:
        """Say why a job has no result."""
        return self._errors[job.key]

    def _city(self, name: str, *, wait: bool) -> DatasetResults | None:
        self.results = {}
        try:
            city, jobs = self.open(name)
            if not wait:
                self._announce(city, jobs)
            if not self.work(city, jobs, wait=wait):
                return None
            for method, job in jobs:
                if result := self.result(job):
                    _add(city, method, result)
                else:
                    city.failures.append(FailedRun(self.error(job), method, job.settings.seed))
        except Exception as error:  # One city must not stop the others.
            log.error(f"{name} failed: {_reason(error)}")
            city = DatasetResults(name, failures=[FailedRun(_reason(error))])
        self.count.finish(name)
        return city

    def _announce(self, city: DatasetResults, jobs: Jobs) -> None:
        for note in city.notes:
            log.warning(f"{city.label}: {note}")
        for method, job in dict(jobs).items():
            log.info(f"{city.label}, {method}: {job.settings.summary()}.")
        if finished := sum(self.result(job, warn=True) is not None for _, job in jobs):
            log.info(f"{city.label}: skipping {finished} runs that are already finished.")
        self.count.start(city.name, len(jobs), finished)
        if any(job.settings.batching == "paper" for _, job in jobs):
            self.count.progress.if_long = BLOCKED_HINT


class _RunCounter:
    """The count of settled runs. It ends full, whoever did them, and whether or not they failed."""

    def __init__(self, plan: BenchmarkPlan) -> None:
        usual = len(plan.methods) * plan.seeds
        self._sizes = dict.fromkeys(plan.cities, usual)
        self._settled = dict.fromkeys(plan.cities, 0)
        self.progress = Progress("Runs", usual * len(plan.cities), every=0)

    def start(self, name: str, runs: int, finished: int) -> None:
        self.progress.total += runs - self._sizes[name]
        self._sizes[name], self._settled[name] = runs, finished
        self.progress.skip(finished)

    def advance(self, name: str, runs: int = 1) -> None:
        if runs := min(runs, self._sizes[name] - self._settled[name]):
            self._settled[name] += runs
            self.progress.advance(runs)

    def finish(self, name: str) -> None:
        self.advance(name, self._sizes[name])


def _add(city: DatasetResults, method: Method, result: Result) -> None:
    """Keep what the report needs of a result, and let its dataset go."""
    job, tags = result.job, result.job.tags
    assert result.cases is not None
    city.sources[method] = job.settings.summary()
    city.results.setdefault(method, []).append(
        Run(
            run_id=result.run_id,
            seed=job.settings.seed,
            epochs=result.epochs,
            batching=tags["batching"],
            loss=job.settings.loss,
            departures=tags["departures_from_paper"],
            cases=result.cases,
            metrics=result.metrics,
            diagnostics=result.diagnostics,
        )
    )


def _reason(error: Exception) -> str:
    """The message of bad input; of anything else, the traceback that its author needs."""
    is_input = isinstance(error, InputError)
    return redact(str(error) if is_input else "".join(traceback.format_exception(error)))
