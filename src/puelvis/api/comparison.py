"""`benchmark`, `compare` and `check_samplers`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.config import sort_keywords
from puelvis.core.devices import device_for
from puelvis.core.errors import InputError
from puelvis.core.settings import Device, Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.io.files import as_path, optional_path
from puelvis.io.options import TableOptions
from puelvis.report.folder import check_folder
from puelvis.report.report import Benchmark
from puelvis.studies.compare import Comparison, Tested, compare_runs
from puelvis.studies.discovery import Source, find_sources
from puelvis.studies.methods import Entry, Models, Part, asked_for, choose_methods
from puelvis.studies.plan import BenchmarkPlan
from puelvis.studies.premise import measure_premise
from puelvis.studies.ratings import read_ratings
from puelvis.studies.runner import Runner
from puelvis.training.result import Result

log = logging.getLogger(__name__)

UPLOADS = (1, 2, 5, 10, 20)
Runs = Result | str | Sequence[Result | str]


def benchmark(
    cities: Source | Sequence[Source] = (),
    *,
    models: Models | None = None,
    samplers: Part | Sequence[Part] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    baseline: Entry | None = None,
    seeds: int = 1,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    samples: bool = False,
    tuned: bool = True,
    storage: str | None = None,
    workers: int = 1,
    track: bool = True,
    **settings: Any,
) -> Benchmark:
    """Run every method on every city, on the same split and seeds, and compare them in pairs.

    >>> found = benchmark(dataset, models=["elvis"], vary={"loss": ["bce", Hinge]}, seeds=5)
    >>> found.answer, found.summary, found.differences

    Args:
        cities: Datasets, folders, or names of folders under `data_dir`. By default all of those,
            or else small synthetic cities, which `samples` also asks for.
        models: Names or classes; random and elvis by default. "elvis+pu", "elvis+uniform+nnpu" or
            such a tuple fixes the sampler and the loss. A mapping's keys are display names.
        samplers: For each model that has none. By default uniform and pu, and on a published city
            its published negatives too.
        vary: Lists of values, by setting. Each value makes a method of those that it applies to.
        baseline: What all are compared with. It is run too, if it is not among the methods.
        seeds: How many training seeds, counted from `seed`. One gives no verdict on a method.
        out: A folder for the report. Where no run finishes, an older one there is left alone.
        tuned: Use the settings that `tune` found.
        storage: The database that `workers`, here or elsewhere, share.
        track: Keep runs in MLflow, and skip those that it has. Otherwise only `out` is written.
        **settings: As for `train`, such as `epochs` or `set={"loss.prior": 0.2}`.

    A run or a city that fails does not stop the others: see `Benchmark.gaps`.
    """
    asked, protocol, table_options, device = sort_keywords(
        settings, Settings, Protocol, TableOptions, Device
    )
    if min(seeds, workers) < 1:
        raise InputError("seeds and workers must be 1 or more.")
    if not track and (workers > 1 or storage):
        raise InputError("Workers share their runs through the tracker. Leave out track=False.")
    device_for(device.accelerator)
    methods, on_published, reference = choose_methods(models, samplers, vary or {}, baseline, asked)
    if out is not None:
        check_folder(as_path(out), vary or ())

    folder = optional_path(data_dir)
    sources = [cities] if isinstance(cities, Source) else list(cities)
    with TemporaryDirectory() as scratch:
        named, unused = find_sources(
            sources, folder, samples=samples, scratch=None if track else Path(scratch)
        )
        hardware = Hardware.of(device.given())
        plan = BenchmarkPlan(
            named, methods, on_published, seeds, asked, protocol, table_options, hardware
        )
        if track:
            from puelvis.studies.benchmark import run_tracked

            done = run_tracked(plan, storage=storage, workers=workers, tuned=tuned)
        else:
            done = Runner(plan).run()

    found = Benchmark(done, protocol, reference, unused, list(vary or ()))
    for warning in found.warnings:
        log.warning(warning)
    if out is not None and any(city.results for city in done):
        found.save(out)
    return found


def compare(first: Runs, second: Runs) -> Comparison:
    """Return the first minus the second, paired by test case and by seed.

    >>> compare([train(dataset, loss=Hinge, seed=seed) for seed in range(5)], plain_results)

    Each side is one method: a `Result` of `train` or a tracked run's id, or one of them for each
    seed. All must share their data and split. With one seed there is a verdict on the two runs
    (`on_runs`), and none on the methods.
    """
    return compare_runs(_tested(first), _tested(second))


def check_samplers(
    dataset: Dataset | str | Path,
    ratings: pd.DataFrame | str | Path,
    *,
    samplers: Part | Sequence[Part] | None = None,
    uploads: int | Sequence[int] = UPLOADS,
    favourites: float = 0.3,
    vary: Mapping[str, Sequence[Any]] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Measure whether samplers keep the photos that a person likes out of their negatives.

    >>> check_samplers("photos", "ratings.csv", samplers=["pu", Mine], uploads=[2, 10])

    Each person is given some of their favourites as simulated uploads. Each sampler is fitted to
    those, and judges the other photos that the person rated. No model is trained.

    Args:
        dataset: The rated photos: a `Dataset`, or its folder.
        ratings: A table or its file, with `user`, `photo` and `rating`. Higher is better.
        samplers: Names or classes; pu by default.
        uploads: The lengths of history to try. One that nobody has enough favourites for is
            left out.
        favourites: The share of each person's ratings, from the top, that are favourites.
        vary: Lists of values by setting, as for `benchmark`.
        **settings: `seed`, `percentile`, a sampler's own in `set={"sampler.NAME": value}`, and
            the options for reading the ratings, such as `user_column`.

    Returns:
        A row for each `sampler` and number of `uploads`, with the `people` who took part and the
        share of their other photos that was `rejected`. `favourites_before` and `favourites_after`
        are the favourites' share of all those photos, and of the accepted ones.
        `favourites_removed` and `negatives_lost` are the rejected shares of a person's favourites
        and of their other photos. `advantage` is the first minus the second, with a 95% interval
        over people from `low` to `high`: 0 for a blind rule, and 1 for a perfect one. A photo
        with a weight counts as accepted by that much.
    """
    asked, table_options = sort_keywords(settings, Settings, TableOptions)
    lengths = sorted(set(np.ravel(uploads).tolist()))
    if not lengths or not all(isinstance(length, int) and length > 0 for length in lengths):
        raise InputError(f"uploads must be whole numbers of 1 or more, not {uploads}.")
    if not 0 < favourites < 1:
        raise InputError(f"favourites is a share between 0 and 1, such as 0.3, not {favourites}.")
    if not samplers and "sampler" not in {*asked.given(), *(vary or ())}:
        samplers = "pu"
    # Any trained model would do: it only carries the sampler's settings.
    methods, _, _ = choose_methods("elvis", samplers, vary or {}, None, asked)
    named = {", ".join([m.sampler, *m.variation]): asked_for(m, asked) for m in methods}
    photos = dataset if isinstance(dataset, Dataset) else Dataset.load(dataset)
    source = as_path(ratings) if isinstance(ratings, str | Path) else ratings
    rated = read_ratings(source, photos, favourites, table_options)
    return measure_premise(photos, rated, named, lengths, asked.seed)


def _tested(side: Runs) -> list[Tested]:
    if isinstance(side, str):
        side = side.split(",")
    runs = [side] if isinstance(side, Result) else side
    return [Tested.of(run) if isinstance(run, Result) else _stored(run) for run in runs]


def _stored(run_id: str) -> Tested:
    from puelvis.tracking.artifacts import get_run, read_cases
    from puelvis.tracking.store import Store

    if not isinstance(run_id, str):
        raise InputError(
            f"compare takes results of `train` or run ids, not {type(run_id).__name__}."
        )
    store = Store.existing()
    run = get_run(store, run_id.strip())
    return Tested(run.info.run_name, run.data.tags, run.data.params, read_cases(store, run))
