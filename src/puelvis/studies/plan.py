"""A benchmark as jobs: every method on every city, on the same split and seeds."""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from puelvis.core.errors import InputError, redact
from puelvis.core.progress import Progress
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Split, count_leaks, describe, make_split
from puelvis.io.options import TableOptions
from puelvis.reports.results import City, Gap, Method, Run
from puelvis.studies.methods import asked_for
from puelvis.training.job import Job
from puelvis.training.resolve import Advice
from puelvis.training.result import Result
from puelvis.training.run import data_for, run

log = logging.getLogger(__name__)

Jobs = list[tuple[Method, Job]]
Adviser = Callable[[Settings, Dataset, Split], tuple[Advice, Sequence[str]]]
"""Gives the settings that a search found, and says which searches it passed over."""


@dataclass(frozen=True)
class Plan:
    cities: dict[str, Dataset | Path]
    methods: list[Method]
    on_published: list[Method]
    """The methods for a city in the published layout."""
    seeds: int
    settings: Settings
    protocol: Protocol
    table_options: TableOptions = field(default_factory=TableOptions)
    hardware: Hardware = field(default_factory=Hardware)

    def open(self, name: str, adviser: Adviser | None = None) -> tuple[City, Jobs]:
        """Load a city, and return it with the jobs whose results it still lacks."""
        source = self.cities[name]
        dataset = load_dataset(source, self.table_options) if isinstance(source, Path) else source
        split = make_split(dataset, self.protocol)
        statistics = describe(dataset, split) | {"identical_vectors": count_leaks(dataset, split)}
        city, jobs = City(name, dataset.synthetic, statistics), []
        for method in self.on_published if dataset.origin == "published" else self.methods:
            asked, advice = asked_for(method, self.settings), None
            # An explicit --preset paper is the published recipe, whatever a search found.
            if adviser and method.is_trained and asked.preset != "paper":
                # All values of a varied setting get the same advice, so that nothing else differs.
                plain = asked_for(replace(method, varied=()), self.settings)
                advice, passed_over = adviser(plain, dataset, split)
                city.notes += [note for note in passed_over if note not in city.notes]
            job = Job(dataset, split, asked, self.protocol, hardware=self.hardware, advice=advice)
            for seed in range(self.settings.seed, self.settings.seed + self.seeds):
                jobs.append((method, replace(job, asked=asked.but(seed=seed))))
        data_for(jobs[0][1], "refit").test_cases.counted(self.protocol)
        city.notes += _unequal_batching(jobs)
        return city, jobs


class Count:
    """The count of settled runs. It ends full, whoever did them, and whether or not they failed."""

    def __init__(self, plan: Plan) -> None:
        usual = len(plan.methods) * plan.seeds
        self._sizes, self._settled = (
            dict.fromkeys(plan.cities, usual),
            dict.fromkeys(plan.cities, 0),
        )
        self.progress = Progress("Runs", usual * len(plan.cities), every=0)

    def start(self, name: str, runs: int, finished: int = 0) -> None:
        self.progress.total += runs - self._sizes[name]
        self._sizes[name], self._settled[name] = runs, finished
        self.progress.skip(finished)

    def advance(self, name: str, runs: int = 1) -> None:
        if runs := min(runs, self._sizes[name] - self._settled[name]):
            self._settled[name] += runs
            self.progress.advance(runs)

    def finish(self, name: str) -> None:
        self.advance(name, self._sizes[name])


def run_untracked(plan: Plan) -> list[City]:
    """Do every job in this process, and keep nothing on disk."""
    cities, count = [], Count(plan)
    for name in plan.cities:
        try:
            city, jobs = plan.open(name)
            announce(city, jobs)
            count.start(name, len(jobs))
        except Exception as error:  # One city must not stop the others, nor one run.
            city, jobs = broken(name, error), []
        for method, job in jobs:
            try:
                add(city, method, run(job))
            except Exception as error:
                city.gaps.append(Gap(reason(error), method, job.asked.seed))
                log.error(f"{city.label}, {city.gaps[-1]}")
            count.advance(name)
        count.finish(name)
        cities.append(city)
    return cities


def announce(city: City, jobs: Jobs) -> None:
    for note in city.notes:
        log.warning(f"{city.label}: {note}")
    for method, job in dict(jobs).items():
        log.info(f"{city.label}, {method}: {job.settings.summary()}.")


def add(city: City, method: Method, result: Result) -> None:
    """Keep what the report needs of a result, and let its model and its dataset go."""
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


def broken(name: str, error: Exception) -> City:
    log.error(f"{name} failed: {reason(error)}")
    return City(name, gaps=[Gap(reason(error))])


def reason(error: Exception) -> str:
    """The message of bad input; of anything else, the traceback that its author needs."""
    is_input = isinstance(error, InputError)
    return redact(str(error) if is_input else "".join(traceback.format_exception(error)))


def _unequal_batching(jobs: Jobs) -> list[str]:
    """Warn where the published negatives needed a batching that their rivals did not get."""
    forced = {m.model for m, job in jobs if m.sampler == "published"}
    return [
        f"{model} has the paper's batching with published negatives, and blocked batching with "
        "others. Add --batching paper to compare the negatives alone."
        for model in sorted(forced)
        if any(m.model == model and job.settings.batching != "paper" for m, job in jobs)
    ]
