"""The benchmark: every method on every city, on the same split and seeds.

Runs that are finished are skipped, and any number of workers share the rest through the queue.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import optuna

from puelvis.core.console import Progress
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.core.plugins import KINDS
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, describe, make_split
from puelvis.io.tables import TableOptions
from puelvis.report.report import Benchmark
from puelvis.report.results import DatasetResults, FailedRun, Method, Run
from puelvis.studies import tracked
from puelvis.studies.discovery import Cities
from puelvis.studies.methods import Listing, Methods, asked_for
from puelvis.studies.queue import Backend, WorkQueue, explain_failure, extra_workers
from puelvis.studies.space import cell_of
from puelvis.studies.tuned import SettingsSource
from puelvis.training.job import Job, Result
from puelvis.training.resolve import applies, speed_hint, unused
from puelvis.training.run import data_for

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun

Jobs = list[tuple[Method, Job]]


@dataclass(frozen=True)
class BenchmarkPlan:
    """What to compare. Each worker gets a copy."""

    cities: Cities
    listing: Listing
    methods: Methods
    seeds: int
    settings: Settings
    protocol: Protocol
    table_options: TableOptions
    hardware: Hardware
    source: SettingsSource

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords of `puelvis.benchmark` that decide its figures, the searches aside."""
        listed = {name: value for name, value in vars(self.listing).items() if value}
        chosen = {"seeds": self.seeds, "seed": self.settings.seed} | self.settings.given()
        chosen |= self.protocol.model_dump() | self.table_options.given()
        return self.cities.keywords | listed | chosen


def run_benchmark(plan: BenchmarkPlan, backend: Backend) -> Benchmark:
    with extra_workers(backend.workers - 1, partial(_help, plan, backend)):
        return Runner(plan, backend).run()


def _help(plan: BenchmarkPlan, backend: Backend) -> None:
    runner = Runner(plan, backend, is_helper=True)
    with runner.stack:
        for name in plan.cities.sources:
            with suppress(InputError):  # The first worker meets it too, and reports it.
                runner.work(*runner.open(name), wait=False)


class Runner:
    """One worker's part in a benchmark."""

    def __init__(self, plan: BenchmarkPlan, backend: Backend, *, is_helper: bool = False) -> None:
        self.plan, self.is_helper = plan, is_helper
        self.store, self.queue = backend.store(), WorkQueue("benchmark", backend.studies())
        self.stack = ExitStack()
        self.parent: TrackedRun | None = None
        self.results: dict[str, Result] = {}
        """By job key, for the city at hand, since a result holds on to its dataset."""

    def run(self) -> Benchmark:
        plan = self.plan
        with self.stack:
            # A first pass never waits for another worker, so that all of them stay busy.
            first = {name: self._run_city(name, wait=False) for name in plan.cities.sources}
            cities = [city or self._run_city(name, wait=True) for name, city in first.items()]
            about = plan.methods.baseline, plan.cities.left_out, plan.keywords
            found = Benchmark([city for city in cities if city], plan.protocol, *about)
            if self.parent:
                self.parent.log(tags={"mlflow.note.content": "\n\n".join(found.answer)})
                folder = Path(self.stack.enter_context(TemporaryDirectory()))
                (folder / "study.toml").write_bytes(found.study().encode(errors="replace"))
                self.parent.log_folder(folder)
        return found

    def open(self, name: str) -> tuple[DatasetResults, Jobs]:
        """Load a city, and return it with a job for each method and seed."""
        plan, data, self.results = self.plan, self.plan.cities.sources[name], {}
        with tracked.failure_recorded(None if self.is_helper else self.store, name):
            dataset = load_dataset(data, plan.table_options)
            split = make_split(dataset, plan.protocol)
            base = Job(dataset, split, plan.settings, plan.protocol, "test", plan.hardware)
            data_for(base, "refit").test_cases.counted(plan.protocol)
        city = _describe_city(name, base)
        methods = plan.methods.on_published if dataset.origin == "published" else plan.methods.usual
        jobs: Jobs = []
        for asked in _by_model(methods, plan.settings):
            jobs += self._jobs_of_model(asked, city, base)
        jobs.sort(key=lambda entry: methods.index(entry[0]))
        for method, job in jobs:
            city.sources[method], city.settings[method] = job.settings.summary(), _settings_of(job)
        city.notes = list(dict.fromkeys(city.notes + _unequal_batching(jobs) + _idle(jobs)))
        return city, jobs

    def _jobs_of_model(
        self, asked: dict[Method, Settings], city: DatasetResults, base: Job
    ) -> Jobs:
        methods, jobs, first_seed = [], [], self.plan.settings.seed
        for method, overrides in self.plan.source.choose(asked, city, base).items():
            for seed in range(first_seed, first_seed + self.plan.seeds):
                methods.append(method)
                jobs.append(replace(base, asked=asked[method].but(seed=seed), overrides=overrides))
        jobs = jobs and tracked.with_original_defaults(jobs, self.store)
        return list(zip(methods, jobs, strict=True))

    def work(self, city: DatasetResults, jobs: Jobs, *, wait: bool) -> bool:
        """Do the jobs that lack a result. Return False while another worker has one of them."""
        pending = {job.key: (method, job) for method, job in jobs if not self._result(job)}
        parent_id = self._open_parent() if pending else None

        def objective(trial: optuna.Trial) -> float:
            method, job = pending[cell_of(trial)["job"]]
            # A worker may have died between finishing its run and telling the queue.
            if not (result := self._result(job)):
                name = f"{method} on {city.label}, seed {job.settings.seed}"
                tags = {"mlflow.parentRunId": parent_id, "method": str(method)}
                tags["identical_vectors"] = str(city.statistics["identical_vectors"])
                result = tracked.run_job(job, self.store, name=name, tags=tags).without_model()
                self.results[job.key] = result
                log.info(f"{name}: test AUC {result.metrics['auc']:.3f}")
            return result.metrics["auc"]

        hint = speed_hint(*(job.settings for _, job in jobs))
        cities = list(self.plan.cities.sources)
        label = f"Runs on {city.label}, city {cities.index(city.name) + 1} of {len(cities)}"
        progress = Progress(label, len(jobs), len(jobs) - len(pending), every=0, if_long=hint)
        cells = [{"job": key} for key in pending]
        return self.queue.work(cells, objective, None if self.is_helper else progress, wait=wait)

    def _open_parent(self) -> str | None:
        """Return the id of the study's MLflow run. It is opened only if there is work to do."""
        if not self.parent:
            plan = self.plan
            key = digest(repr(plan.keywords), type(plan.source).__name__)
            name = f"benchmark on {', '.join(plan.cities.sources)}"
            opening = self.queue.parent_run(self.store, name, {"kind": "benchmark", "job": key})
            self.parent = self.stack.enter_context(opening)
        return self.parent.id if self.parent else None

    def _run_city(self, name: str, *, wait: bool) -> DatasetResults | None:
        try:
            city, jobs = self.open(name)
            if not wait:
                self._announce(city, jobs)
            if not self.work(city, jobs, wait=wait):
                return None
            for method, job in jobs:
                if result := self._result(job):
                    city.results.setdefault(method, []).append(_as_reported(result))
                else:
                    why = self.queue.error({"job": job.key}) or "MLflow lacks this run's cases."
                    city.failures.append(FailedRun(why, method, job.settings.seed))
        except Exception as error:  # One city must not stop the others.
            log.error(f"{name} failed: {explain_failure(error)}")
            city = DatasetResults(name, failures=[FailedRun(explain_failure(error))])
        return city

    def _result(self, job: Job, *, warn: bool = False) -> Result | None:
        """Return the job's result, if it has one. A run whose cases are lost has none."""
        try:
            if job.key not in self.results and (found := tracked.finished_result(job, self.store)):
                self.results[job.key] = found
        except InputError as error:
            if warn:
                log.warning(f"{job.name} is run again. {error}")
        return self.results.get(job.key)

    def _announce(self, city: DatasetResults, jobs: Jobs) -> None:
        for note in city.notes:
            log.warning(f"{city.label}: {note}")
        for method, job in dict(jobs).items():
            log.info(f"{city.label}, {method}: {job.settings.summary()}.")
        if finished := sum(self._result(job, warn=True) is not None for _, job in jobs):
            log.info(f"{city.label}: skipping {finished} runs that are already finished.")


def _by_model(methods: list[Method], settings: Settings) -> Iterator[dict[Method, Settings]]:
    """Yield what is asked of each model's methods."""
    for model in dict.fromkeys(method.model for method in methods):
        asked = {method: asked_for(method, settings) for method in methods if method.model == model}
        # The published negatives need the paper's batching, so their rivals get it too.
        if any(method.sampler == "published" for method in asked):
            asked = {m: Settings.of({"batching": "paper"} | a.given()) for m, a in asked.items()}
        yield asked


def _describe_city(name: str, job: Job) -> DatasetResults:
    dataset, split = job.dataset, job.split
    given_split = None
    if dataset.part is not None and job.protocol.is_papers:
        given_split = "published" if dataset.origin == "published" else "given"
    return DatasetResults(
        name,
        dataset.synthetic,
        describe(dataset, split) | {"identical_vectors": count_leaks(dataset, split)},
        data_fingerprint=dataset.fingerprint,
        split_fingerprint=split.fingerprint,
        given_split=given_split,
    )


def _settings_of(job: Job) -> dict[str, Any]:
    values = job.settings.model_dump(exclude={*KINDS, "seed", "stages"})
    return {name: value for name, value in values.items() if applies(name, job.settings)}


def _as_reported(result: Result) -> Run:
    """Keep what the report needs of a result, and let its dataset go."""
    settings, tags = result.job.settings, result.job.tags
    assert result.cases is not None
    return Run(
        run_id=result.run_id,
        seed=settings.seed,
        epochs=result.epochs,
        batching=tags["batching"],
        loss=settings.loss,
        departures=tags["departures_from_paper"],
        cases=result.cases,
        metrics=result.metrics,
        diagnostics=result.diagnostics,
    )


def _unequal_batching(jobs: Jobs) -> list[str]:
    """Warn where the published negatives needed a batching that their rivals did not get."""
    forced = {m.model for m, job in jobs if m.sampler == "published"}
    return [
        f"{model} has the paper's batching with published negatives, and blocked batching with "
        "others. Leave out --batching to compare the negatives alone."
        for model in sorted(forced)
        if any(m.model == model and job.settings.batching != "paper" for m, job in jobs)
    ]


def _idle(jobs: Jobs) -> list[str]:
    """Name the settings that were asked for, and that no method makes use of."""
    given, used = set[str](), set[str]()
    for job in (job for _, job in jobs if job.is_trained):
        given |= {*job.asked.given()}
        used |= job.asked.given().keys() - unused(job.asked, job.settings)
    return [f"{name} makes no difference to any method here." for name in sorted(given - used)]
