"""The benchmark: every method on every city, on the same split and seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from puelvis.core.errors import InputError, brief
from puelvis.core.progress import Progress
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Split, count_leaks, describe, make_split
from puelvis.evaluation.metrics import summarise
from puelvis.io.options import TableOptions
from puelvis.models import model_class
from puelvis.reports.results import Arm, City, Result
from puelvis.studies.queue import Cell, Report, WorkQueue
from puelvis.studies.tracked import as_begun, failure_recorded, finished_result, run_job
from puelvis.studies.tuned import find_tuned
from puelvis.studies.workers import helpers
from puelvis.tracking.artifacts import read_cases
from puelvis.tracking.store import STORE_ERRORS, Store
from puelvis.training.fit import BLOCKED_HINT
from puelvis.training.job import Job
from puelvis.training.resolve import resolve, with_model
from puelvis.training.result import Result as Outcome
from puelvis.training.run import data_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    cities: dict[str, Path]
    arms: list[Arm]
    seeds: int
    settings: Settings
    protocol: Protocol
    table_options: TableOptions
    use_tuned: bool = True
    storage: str | None = None


def arms_of(models: Sequence[str], samplers: Sequence[str]) -> list[Arm]:
    """Cross the models with the samplers. `model+sampler` names one pair."""
    arms = []
    for entry in models:
        model, _, own = entry.partition("+")
        for sampler in [own] if own else samplers:
            with_model(Settings(model=model, sampler=sampler))
            arms.append(Arm(model, sampler if model_class(model).loss else "none"))
    return list(dict.fromkeys(arms))


def benchmark(plan: Benchmark, workers: int = 1) -> list[City]:
    with helpers(workers - 1, partial(_help, plan)):
        worker = _Worker(plan)
        # A first pass never waits for another worker, so that all of them stay busy.
        cities = {name: worker.city(name, wait=False) for name in plan.cities}
        finished = [city or worker.city(name, wait=True) for name, city in cities.items()]
    return [city for city in finished if city]


def _help(plan: Benchmark) -> None:
    worker = _Worker(plan, is_helper=True)
    for name in plan.cities:
        worker.city(name, wait=False)


class _Worker:
    def __init__(self, plan: Benchmark, *, is_helper: bool = False) -> None:
        self.plan, self.is_helper = plan, is_helper
        self.store, self.queue = Store(), WorkQueue("benchmark", plan.storage)
        self.progress = Progress("Runs", len(plan.cities) * len(plan.arms) * plan.seeds, every=0)
        self.outcomes: dict[str, Outcome] = {}

    def city(self, name: str, *, wait: bool) -> City | None:
        """Do the city's open runs. Return None while another worker still has one of them."""
        try:
            return self._city(name, wait)
        except Exception as error:  # One city must not stop the others.
            reason = str(error) if isinstance(error, InputError) else brief(error)
            log.error(f"{name} failed: {reason}")
            return City(name, gaps=[reason])

    def _city(self, name: str, wait: bool) -> City | None:
        with failure_recorded(self.store, name, unless=self.is_helper):
            dataset = load_dataset(self.plan.cities[name], self.plan.table_options)
            split = make_split(dataset, self.plan.protocol)
            jobs, sources = self._jobs(dataset, split)
            data_for(next(iter(jobs.values())), "refit").test_cases.counted(self.plan.protocol)
        leaks = count_leaks(dataset, split)
        todo = [{"job": key} for key, job in jobs.items() if not finished_result(job, self.store)]
        if not (wait or self.is_helper):
            for model, source in sources.items():
                log.info(f"{dataset.label}, {model}: {source}.")
            if skipped := len(jobs) - len(todo):
                log.info(f"{dataset.label}: skipping {skipped} runs that are already finished.")
                self.progress.skip(skipped)
        if any(job.settings.batching == "paper" for job in jobs.values()):
            self.progress.if_long = BLOCKED_HINT

        def do(cell: Cell, report: Report) -> float:
            job = jobs[cell["job"]]
            if finished := self._finished_meanwhile(job):
                return finished
            tags = {"settings_from": sources[job.settings.model], "identical_vectors": leaks}
            outcome = self.outcomes[job.key] = run_job(job, self.store, tags=tags)
            assert outcome.metrics is not None
            log.info(f"{job.name}: test AUC {outcome.metrics['auc']:.3f}")
            return outcome.metrics["auc"]

        advance = (lambda count: None) if self.is_helper else self.progress.advance
        if not self.queue.work(todo, do, wait=wait, on_settled=advance) or self.is_helper:
            return None
        city = City(
            name,
            dataset.synthetic,
            describe(dataset, split) | {"identical_vectors": leaks},
            sources,
        )
        for job in jobs.values():
            self._collect(job, city)
        return city

    def _finished_meanwhile(self, job: Job) -> float | None:
        """A worker may have died between finishing its run and saying so in the queue."""
        run = self.store.finished(job.key)
        return run.data.metrics["test_auc"] if run else None

    def _jobs(self, dataset: Dataset, split: Split) -> tuple[dict[str, Job], dict[str, str]]:
        """Return the city's jobs by key, and where each model's settings came from."""
        plan, jobs, sources = self.plan, {}, {}
        for arm in plan.arms:
            asked, source = self._settings(arm, dataset, split)
            sources[arm.model] = source
            for seed in range(plan.settings.seed, plan.settings.seed + plan.seeds):
                job = Job(dataset, split, asked.but(seed=seed), plan.protocol)
                (job,) = as_begun([job], self.store)
                jobs[job.key] = job
        return jobs, sources

    def _settings(self, arm: Arm, dataset: Dataset, split: Split) -> tuple[Settings, str]:
        model, given = model_class(arm.model), self.plan.settings.given()
        if model.loss is None:
            return Settings(model=arm.model), "no training"
        asked = self.plan.settings.but(model=arm.model, sampler=arm.sampler)
        if model.published is None:
            asked = asked.but(preset="own")
        flags = [f"{name} {given[name]}" for name in model.space if name in given]
        sources = [f"{', '.join(flags)} from the command line"] if flags else []
        # An explicit --preset paper is the published recipe, whatever a search found.
        may_be_tuned = self.plan.use_tuned and asked.preset != "paper"
        if tuned := may_be_tuned and find_tuned(self.store, asked, dataset, split):
            asked = asked.but(**tuned[0])
            sources.append(tuned[1])
        used = resolve(asked, dataset)
        recipe = "the published recipe" if used.preset == "paper" else "our defaults"
        summary = f"lr {used.lr:g}, dim {used.dim}, {used.batching} batching"
        return (
            asked,
            f"{summary} ({'; '.join([*sources, 'otherwise ' + recipe]) if sources else recipe})",
        )

    def _collect(self, job: Job, city: City) -> None:
        """Add the job's result to the city, from this process or from MLflow, or else a gap."""
        try:
            if outcome := self.outcomes.get(job.key):
                run_id, epochs, cases, diagnostics = (
                    outcome.run_id,
                    outcome.epochs,
                    outcome.cases,
                    outcome.diagnostics,
                )
            elif run := next(filter(None, map(self.store.finished, job.keys)), None):
                logged = run.data.metrics
                run_id, epochs, cases = (
                    run.info.run_id,
                    int(logged["epochs"]),
                    read_cases(self.store, run),
                )
                diagnostics = {
                    name.removeprefix("sampler_"): logged[name]
                    for name in logged
                    if name.startswith("sampler_")
                }
            else:
                raise InputError(
                    self.queue.error({"job": job.key}) or "MLflow does not have this run."
                )
        except (InputError, *STORE_ERRORS) as error:
            city.gaps.append(f"{job.name}: {error}")
            return
        assert cases is not None
        metrics = summarise(cases[cases["counted"]], job.protocol.average)
        arm = Arm(job.settings.model, job.settings.sampler)
        city.results.setdefault(arm, []).append(
            Result(run_id, job.settings.seed, epochs, job.tags, cases, metrics, diagnostics)
        )
