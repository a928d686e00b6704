"""`benchmark` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from puelvis.core.devices import device_for
from puelvis.core.errors import InputError
from puelvis.core.section import sort_keywords
from puelvis.core.settings import Device, Hardware, Protocol, Settings
from puelvis.io.options import TableOptions
from puelvis.reports.folder import check_folder
from puelvis.reports.report import Benchmark
from puelvis.studies.compare import Comparison, Tested, compare_runs
from puelvis.studies.discovery import Source, find_sources
from puelvis.studies.methods import Entry, Models, Part, choose_methods
from puelvis.studies.plan import Plan, run_untracked
from puelvis.training.result import Result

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
        check_folder(Path(out))

    folder = None if data_dir is None else Path(data_dir)
    sources = [cities] if isinstance(cities, Source) else list(cities)
    with TemporaryDirectory() as scratch:
        named, unused = find_sources(
            sources, folder, samples=samples, scratch=None if track else Path(scratch)
        )
        hardware = Hardware.of(device.given())
        plan = Plan(named, methods, on_published, seeds, asked, protocol, table_options, hardware)
        if track:
            from puelvis.studies.benchmark import run_tracked

            done = run_tracked(plan, storage=storage, workers=workers, tuned=tuned)
        else:
            done = run_untracked(plan)

    found = Benchmark(done, protocol, reference, unused)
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
