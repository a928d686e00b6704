"""The benchmark: every method on every city, on the same split and seeds.

Runs that are finished are skipped, and any number of workers share the rest through the queue.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import optuna

from puelvis.core.console import Progress
from puelvis.core.errors import InputError
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Split, count_leaks, describe, make_split
from puelvis.io.options import TableOptions
from puelvis.report.results import DatasetResults, FailedRun, Method, Run
from puelvis.studies.methods import asked_for
from puelvis.studies.queue import Backend, WorkQueue, explain_failure, extra_workers
from puelvis.studies.space import cell_of
from puelvis.studies.tracked import (
    failure_recorded,
    finished_result,
    run_job,
    with_original_defaults,
)
from puelvis.training.callbacks import BLOCKED_HINT
from puelvis.training.job import Job
from puelvis.training.resolve import Overrides
from puelvis.training.result import Result
from puelvis.training.run import data_for

log = logging.getLogger(__name__)

Jobs = list[tuple[Method, Job]]


@dataclass(frozen=True)
class BenchmarkPlan:
    """What to compare. Each worker gets a copy."""

    cities: dict[str, Dataset | Path]
    methods: list[Method]
    on_published: list[Method]
    """The methods for a city in the published layout."""
    seeds: int
    settings: Settings
    protocol: Protocol
    table_options: TableOptions = field(default_factory=TableOptions)
    hardware: Hardware = field(default_factory=Hardware)
    tuned: bool = True
    """Whether to use what earlier searches found."""


def run_benchmark(plan: BenchmarkPlan, backend: Backend) -> list[DatasetResults]:
    with extra_workers(backend.workers - 1, partial(_help, plan, backend)):
        return Runner(plan, backend).run()


def _help(plan: BenchmarkPlan, backend: Backend) -> None:
    runner = Runner(plan, backend, is_helper=True)
    for name in plan.cities:
        with suppress(InputError):  # The first worker meets it too, and reports it.
            runner.work(*runner.open(name), wait=False)


class Runner:
    """One worker's part in a benchmark."""

    def __init__(self, plan: BenchmarkPlan, backend: Backend, *, is_helper: bool = False) -> None:
        self.plan, self.is_helper, self.count = plan, is_helper, _RunCounter(plan)
        self.store, self.queue = backend.store(), WorkQueue("benchmark", backend.studies())
        self.results: dict[str, Result] = {}
        """By job key, for the city at hand, since a result holds on to its dataset."""

    def run(self) -> list[DatasetResults]:
        # A first pass never waits for another worker, so that all of them stay busy.
        cities = {name: self._run_city(name, wait=False) for name in self.plan.cities}
        finished = [city or self._run_city(name, wait=True) for name, city in cities.items()]
        return [city for city in finished if city]

    def open(self, name: str) -> tuple[DatasetResults, Jobs]:
        """Load a city, and return it with a job for each method and seed."""
        plan, source, self.results = self.plan, self.plan.cities[name], {}
        with failure_recorded(None if self.is_helper else self.store, name):
            is_path = isinstance(source, Path)
            dataset = load_dataset(source, plan.table_options) if is_path else source
            split = make_split(dataset, plan.protocol)
            leaks = {"identical_vectors": count_leaks(dataset, split)}
            city = DatasetResults(name, dataset.synthetic, describe(dataset, split) | leaks)
            planned: Jobs = []
            for method in plan.on_published if dataset.origin == "published" else plan.methods:
                asked = asked_for(method, plan.settings)
                tuned = self._tuned(method, city, dataset, split)
                job = Job(dataset, split, asked, plan.protocol, "test", plan.hardware)
                for seed in range(plan.settings.seed, plan.settings.seed + plan.seeds):
                    seeded = replace(job, asked=asked.but(seed=seed), overrides=tuned)
                    planned.append((method, seeded))
            data_for(planned[0][1], "refit").test_cases.counted(plan.protocol)
        city.notes += _unequal_batching(planned)
        jobs: Jobs = []
        for _, of_model in groupby(planned, lambda entry: entry[0].model):
            methods, theirs = zip(*of_model, strict=True)
            jobs += zip(methods, with_original_defaults(theirs, self.store), strict=True)
        return city, jobs

    def work(self, city: DatasetResults, jobs: Jobs, *, wait: bool) -> bool:
        """Do the jobs that lack a result. Return False while another worker has one of them."""
        pending = {job.key: job for _, job in jobs if not self._result(job)}

        def objective(trial: optuna.Trial) -> float:
            job = pending[cell_of(trial)["job"]]
            # A worker may have died between finishing its run and telling the queue.
            if not (result := self._result(job)):
                tags = {"identical_vectors": city.statistics["identical_vectors"]}
                result = self.results[job.key] = run_job(job, self.store, tags=tags).without_model()
                log.info(f"{job.name}: test AUC {result.metrics['auc']:.3f}")
            return result.metrics["auc"]

        def count(runs: int) -> None:
            if not self.is_helper:
                self.count.advance(city.name, runs)

        cells = [{"job": key} for key in pending]
        return self.queue.work(cells, objective, wait=wait, on_settled=count)

    def _run_city(self, name: str, *, wait: bool) -> DatasetResults | None:
        try:
            city, jobs = self.open(name)
            if not wait:
                self._announce(city, jobs)
            if not self.work(city, jobs, wait=wait):
                return None
            for method, job in jobs:
                if result := self._result(job):
                    _add(city, method, result)
                else:
                    why = self.queue.error({"job": job.key}) or "MLflow lacks this run's cases."
                    city.failures.append(FailedRun(why, method, job.settings.seed))
        except Exception as error:  # One city must not stop the others.
            log.error(f"{name} failed: {explain_failure(error)}")
            city = DatasetResults(name, failures=[FailedRun(explain_failure(error))])
        self.count.finish(name)
        return city

    def _result(self, job: Job, *, warn: bool = False) -> Result | None:
        """Return the job's result, if it has one. A run whose cases are lost has none."""
        try:
            if job.key not in self.results and (found := finished_result(job, self.store)):
                self.results[job.key] = found
        except InputError as error:
            if warn:
                log.warning(f"{job.name} is run again. {error}")
        return self.results.get(job.key)

    def _tuned(
        self, method: Method, city: DatasetResults, dataset: Dataset, split: Split
    ) -> Overrides | None:
        # All values of a varied setting share a search, so that nothing else differs.
        asked = asked_for(replace(method, varied=()), self.plan.settings)
        # An explicit --preset paper is the published recipe, whatever a search found.
        if not (self.store and self.plan.tuned and method.is_trained) or asked.preset == "paper":
            return None
        from puelvis.studies.tuned import tuned_settings

        tuned = tuned_settings(self.store, asked, dataset, split)
        city.notes += [note for note in tuned.passed_over if note not in city.notes]
        return tuned.values, tuned.source

    def _announce(self, city: DatasetResults, jobs: Jobs) -> None:
        for note in city.notes:
            log.warning(f"{city.label}: {note}")
        for method, job in dict(jobs).items():
            log.info(f"{city.label}, {method}: {job.settings.summary()}.")
        if finished := sum(self._result(job, warn=True) is not None for _, job in jobs):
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


def _unequal_batching(jobs: Jobs) -> list[str]:
    """Warn where the published negatives needed a batching that their rivals did not get."""
    forced = {m.model for m, job in jobs if m.sampler == "published"}
    return [
        f"{model} has the paper's batching with published negatives, and blocked batching with "
        "others. Add --batching paper to compare the negatives alone."
        for model in sorted(forced)
        if any(m.model == model and job.settings.batching != "paper" for m, job in jobs)
    ]
