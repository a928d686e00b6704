"""`tune`, `benchmark`, `compare`, `check_samplers` and `ui`: the commands of a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from puelvis.api.command import PYTHON_ONLY, Flag, with_options
from puelvis.core.errors import InputError, log, unknown_name
from puelvis.core.network import listen
from puelvis.core.settings import Config, Device, Protocol, Settings, as_list, sort_keywords
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.io.files import StrPath, as_path, optional_path
from puelvis.io.tables import TableOptions
from puelvis.studies.discovery import Source, find_cities

if TYPE_CHECKING:
    from puelvis.models.base import Scorer
    from puelvis.report.report import Benchmark
    from puelvis.studies.compare import Comparison, Runs
    from puelvis.studies.findings import SearchResult
    from puelvis.studies.methods import Entry, Models, Vary


class Searching(Config):
    """How a search chooses its trials, and stops them."""

    trials: int = Field(25, ge=1, description="Distinct cells to try.")
    search: Literal["random", "tpe"] = Field(
        "random", description="Choose cells at random, or near the good ones with Optuna's TPE."
    )
    pruner: Literal["median", "halving", "hyperband"] | None = Field(
        None, description="Stop hopeless trials early, with this pruner of Optuna's."
    )
    metric: Literal["ndcg_at_10", "auc"] = Field(
        "ndcg_at_10", description="What to maximise. AUC is far less noisy on small data."
    )


@with_options(Searching, Settings, Protocol, TableOptions, Device)
def tune(
    dataset: Dataset | StrPath | None = None,
    *,
    city: str = SEARCH_CITY,
    data_dir: StrPath | None = None,
    samples: bool = False,
    model: str | type["Scorer"] = "elvis",
    space: Mapping[str, Any] | StrPath | None = None,
    workers: int = 1,
    storage: str | None = None,
    track: bool = True,
    **settings: Any,
) -> "SearchResult":
    """Search a model's settings on validation. Test is never read.

    >>> found = puelvis.tune(dataset, space={"lr": {"low": 1e-4, "high": 1e-2, "log": True}})
    >>> puelvis.train(dataset, **found.best)

    Args:
        dataset: A dataset's folder, in place of `city`. From Python, also a `Dataset`.
        city: The city to search on.
        data_dir: The folder that holds the cities; data by default.
        samples: Use the small synthetic cities.
        model: A model's name, or module:Class. From Python, also a class.
        space: A TOML file with each model's lists of values or ranges. From Python, also a mapping
            from a setting to a list, or to `low`, `high`, and optionally `log` or `step`.
        workers: Processes that share the trials. From Python, several need plug-ins that can be
            imported, and `if __name__ == "__main__":`.
        storage: The database that workers share; PUELVIS_STORAGE or mlruns/optuna.db by default.
        track: Log to MLflow, and resume an earlier search. Without it, nothing is written.
        **settings: The other flags of `puelvis tune`, such as `trials`, `sampler` and `max_epochs`.
            One that the space has too is fixed at this value.
    """
    from puelvis.studies.queue import Backend
    from puelvis.studies.search import SearchPlan, choose_space, run_search
    from puelvis.studies.space import Space
    from puelvis.training.resolve import with_model

    asked, protocol, table_options, device, options = sort_keywords(
        settings | {"model": model}, Settings, Protocol, TableOptions, Device, Searching
    )
    if dataset is None:
        cities = find_cities([city], optional_path(data_dir), samples=samples)
        dataset, *others = cities.sources.values()
        if others:
            raise InputError(f"{city} holds several cities. Name one with --city.")
    asked = with_model(asked)
    hardware, backend = device.checked(), Backend(track, storage, workers)
    plan = SearchPlan(
        dataset if isinstance(dataset, Dataset) else as_path(dataset),
        asked,
        protocol,
        table_options,
        hardware,
        Space.of(choose_space(space, asked.model), asked),
        **options.given(),
    )
    return run_search(plan, backend)


@with_options(Settings, Protocol, TableOptions, Device)
def benchmark(
    cities: Annotated[Source | Sequence[Source], Flag("--cities")] = (),
    *,
    models: Annotated["Models | None", Flag(is_list=True)] = None,
    samplers: str | type | Sequence[str | type] | None = None,
    vary: Annotated["Vary | None", Flag(is_list=True)] = None,
    baseline: "Entry | None" = None,
    seeds: int = 1,
    out: Annotated[str | Path | None, Flag(default="reports")] = None,
    data_dir: str | Path | None = None,
    samples: bool = False,
    tune: int = 0,
    metric: Literal["ndcg_at_10", "auc"] = "ndcg_at_10",
    space: Mapping[str, Any] | str | Path | None = None,
    tuned: bool = True,
    resolved: Annotated[Mapping[str, Any] | None, PYTHON_ONLY] = None,
    storage: str | None = None,
    workers: int = 1,
    track: bool = True,
    **settings: Any,
) -> "Benchmark":
    """Run every method on every city, on the same split and seeds, and compare them in pairs.

    >>> found = benchmark(dataset, models=["elvis"], vary={"loss": ["bce", Hinge]}, seeds=5)
    >>> found.answer, found.summary, found.differences

    Args:
        cities: Folders, or names of folders under `data_dir`. By default all of those, or else
            small synthetic cities. From Python, also datasets.
        models: Each a model, model+sampler or model+sampler+loss; random and elvis by default.
            NAME=elvis+pu,lr=0.01 gives one a name and a setting of its own. From Python, also
            classes, tuples of them, or a mapping from names.
        samplers: For each model that has none. By default uniform and pu, and on a published city
            its published negatives too.
        vary: SETTING=a,b,c makes a method of each value. From Python, also lists by setting.
        baseline: The method that all are compared with, such as elvis+pu. It is run too.
        seeds: How many training seeds, counted from `seed`. Use 5 for a verdict.
        out: A folder for the report. Where no run finishes, an older one there is left alone.
        data_dir: The folder that holds the cities; data by default.
        samples: Use the small synthetic cities.
        tune: Give each method a search of its own, of so many trials, on each city's validation.
        metric: What those searches maximise. AUC is far less noisy on small data.
        space: What they try, as for `puelvis tune`; each model's own space by default.
        tuned: Use the settings that `puelvis tune` found earlier.
        resolved: The settings and fingerprints in a report's study.toml, which `config` reads.
        storage: The database that workers share; PUELVIS_STORAGE or mlruns/optuna.db by default.
        workers: Processes that share the work on this machine.
        track: Keep runs in MLflow, and skip those that it has. Otherwise only `out` is written.
        **settings: As for `train`, such as `epochs` or `set={"loss.prior": 0.2}`.

    Returns:
        The tables and the answer. A run or a city that fails stops no other, and is in `gaps`.
    """
    from puelvis.evaluation.paired import JUDGED
    from puelvis.report.report import check_folder
    from puelvis.studies.benchmark import BenchmarkPlan, run_benchmark
    from puelvis.studies.methods import Listing
    from puelvis.studies.queue import Backend
    from puelvis.studies.tuned import EarlierSearches, OwnSearches, SettingsSource, StudyFile

    asked, protocol, table_options, device = sort_keywords(
        settings, Settings, Protocol, TableOptions, Device
    )
    if seeds < 1 or tune < 0:
        raise InputError("seeds must be 1 or more, and tune 0 or more.")
    if metric not in JUDGED:
        raise unknown_name("metric", metric, JUDGED)
    if not tune and (space is not None or metric != "ndcg_at_10"):
        raise InputError("--metric and --space are for the searches of --tune N. Give that too.")
    hardware, backend = device.checked(), Backend(track, storage, workers)
    listing = Listing.of(models, samplers, vary, baseline, asked)
    methods = listing.methods(asked)
    source = SettingsSource()
    if tune:
        source = OwnSearches(tune, metric, space, methods.on_published, asked, backend)
    elif resolved:
        source = StudyFile(resolved)
    elif tuned and track:
        source = EarlierSearches(asked, backend)
    if out is not None:
        check_folder(as_path(out), listing.vary)

    sources = as_list(cities)
    with TemporaryDirectory() as temporary:
        scratch = None if track else Path(temporary)
        plan = BenchmarkPlan(
            cities=find_cities(sources, optional_path(data_dir), samples=samples, scratch=scratch),
            listing=listing,
            methods=methods,
            seeds=seeds,
            settings=asked,
            protocol=protocol,
            table_options=table_options,
            hardware=hardware,
            source=source,
        )
        found = run_benchmark(plan, backend)
    for warning in found.warnings:
        log.warning(warning)
    if out is not None and len(found.summary):
        found.save(out)
    return found


def compare(first: "Runs", second: "Runs") -> "Comparison":
    """Give the difference of two methods on one split, paired by test case and by seed.

    With one seed there is a verdict on the two runs, and none on the methods.

    >>> compare([train(dataset, loss=Hinge, seed=seed) for seed in range(5)], plain_results)

    Args:
        first: A run's id, or one id per seed joined by commas. From Python, also `Result`s.
        second: The runs to subtract from those.
    """
    from puelvis.studies.compare import compare_runs

    return compare_runs(first, second)


@with_options(Settings, TableOptions, only=("seed", "percentile"))
def check_samplers(
    dataset: Dataset | str | Path,
    ratings: pd.DataFrame | str | Path,
    *,
    samplers: str | type | Sequence[str | type] | None = None,
    uploads: int | Sequence[int] = (1, 2, 5, 10, 20),
    favourites: float = 0.3,
    vary: Annotated["Vary | None", Flag(is_list=True)] = None,
    **settings: Any,
) -> pd.DataFrame:
    """Measure whether samplers keep the photos that a person likes out of their negatives.

    >>> check_samplers("photos", "ratings.csv", samplers=["pu", Mine], uploads=[2, 10])

    Each person is given some of their favourites as simulated uploads. Each sampler is fitted to
    those, and judges the other photos that the person rated. No model is trained.

    Args:
        dataset: The folder of the rated photos. From Python, also a `Dataset`.
        ratings: A table of `user`, `photo` and `rating`. Higher is better.
        samplers: Names, or module:Class; pu by default. From Python, also classes.
        uploads: The lengths of history to try; 1, 2, 5, 10 and 20 by default. One that nobody has
            enough favourites for is left out.
        favourites: The share of each person's ratings, from the top, that are favourites.
        vary: SETTING=a,b,c tries each value, as in `benchmark`.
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
    from puelvis.studies.methods import Listing, asked_for
    from puelvis.studies.premise import measure_premise, read_ratings

    asked, table_options = sort_keywords(settings, Settings, TableOptions)
    lengths = sorted(set(np.ravel(uploads).tolist()))
    if not lengths or not all(isinstance(length, int) and length > 0 for length in lengths):
        raise InputError(f"uploads must be whole numbers of 1 or more, not {uploads}.")
    if not 0 < favourites < 1:
        raise InputError(f"favourites is a share between 0 and 1, such as 0.3, not {favourites}.")
    # Any trained model would do: it only carries the sampler's settings.
    listing = Listing.of("elvis", samplers, vary, None, asked)
    methods = replace(listing, samplers=listing.samplers or ["pu"]).methods(asked).usual
    named = {", ".join([m.sampler, *m.variation]): asked_for(m, asked) for m in methods}
    photos = load_dataset(dataset)
    source = as_path(ratings) if isinstance(ratings, str | Path) else ratings
    rated = read_ratings(source, photos, favourites, table_options)
    return measure_premise(photos, rated, named, lengths, asked.seed)


def _announce(page: str) -> None:
    print(f"Open {page}", flush=True)


def ui(
    *,
    host: str = "127.0.0.1",
    port: int = 5000,
    on_ready: Annotated[Callable[[str], object], PYTHON_ONLY] = _announce,
) -> str:
    """Serve the MLflow UI on this project's runs, until it is interrupted.

    Where MLFLOW_TRACKING_URI names a server, that has a UI already, and this returns at once.

    Args:
        host: The address to listen on.
        port: The port to listen on. With 0, any free one.
        on_ready: Called with the address of the page of runs, once that page answers.

    Returns:
        That address.
    """
    from puelvis.tracking.store import Store
    from puelvis.tracking.ui import mlflow_server, runs_page

    store = Store.existing()
    store.close_abandoned()
    if store.is_remote:
        on_ready(page := runs_page(store))
        return page
    with listen(host, port) as free:
        port = free.getsockname()[1]
    page = runs_page(store, host, port)
    with mlflow_server(store, host, port) as wait:
        on_ready(page)
        wait()
    return page
