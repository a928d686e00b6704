"""A benchmark as jobs: every method on every city, on the same split and seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Split, count_leaks, describe, make_split
from puelvis.io.options import TableOptions
from puelvis.report.results import DatasetResults, Method
from puelvis.studies.methods import asked_for
from puelvis.training.job import Job
from puelvis.training.resolve import Overrides
from puelvis.training.run import data_for

Jobs = list[tuple[Method, Job]]
FindTuned = Callable[[Settings, Dataset, Split], tuple[Overrides, Sequence[str]]]
"""Gives the settings that a search found, and says which searches it passed over."""


@dataclass(frozen=True)
class BenchmarkPlan:
    cities: dict[str, Dataset | Path]
    methods: list[Method]
    on_published: list[Method]
    """The methods for a city in the published layout."""
    seeds: int
    settings: Settings
    protocol: Protocol
    table_options: TableOptions = field(default_factory=TableOptions)
    hardware: Hardware = field(default_factory=Hardware)

    def open(self, name: str, find_tuned: FindTuned | None = None) -> tuple[DatasetResults, Jobs]:
        """Load a city, and return it with the jobs whose results it still lacks."""
        source = self.cities[name]
        dataset = load_dataset(source, self.table_options) if isinstance(source, Path) else source
        split = make_split(dataset, self.protocol)
        statistics = describe(dataset, split) | {"identical_vectors": count_leaks(dataset, split)}
        city, jobs = DatasetResults(name, dataset.synthetic, statistics), []
        for method in self.on_published if dataset.origin == "published" else self.methods:
            asked, overrides = asked_for(method, self.settings), None
            # An explicit --preset paper is the published recipe, whatever a search found.
            if find_tuned and method.is_trained and asked.preset != "paper":
                # All values of a varied setting share a search, so that nothing else differs.
                plain = asked_for(replace(method, varied=()), self.settings)
                overrides, passed_over = find_tuned(plain, dataset, split)
                city.notes += [note for note in passed_over if note not in city.notes]
            job = Job(
                dataset, split, asked, self.protocol, hardware=self.hardware, overrides=overrides
            )
            for seed in range(self.settings.seed, self.settings.seed + self.seeds):
                jobs.append((method, replace(job, asked=asked.but(seed=seed))))
        data_for(jobs[0][1], "refit").test_cases.counted(self.protocol)
        city.notes += _unequal_batching(jobs)
        return city, jobs


def _unequal_batching(jobs: Jobs) -> list[str]:
    """Warn where the published negatives needed a batching that their rivals did not get."""
    forced = {m.model for m, job in jobs if m.sampler == "published"}
    return [
        f"{model} has the paper's batching with published negatives, and blocked batching with "
        "others. Add --batching paper to compare the negatives alone."
        for model in sorted(forced)
        if any(m.model == model and job.settings.batching != "paper" for m, job in jobs)
    ]
