"""`puelvis.tune`: a search of settings, judged on validation."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from puelvis.api.command import with_options
from puelvis.core.config import Config, sort_keywords
from puelvis.core.errors import InputError
from puelvis.core.settings import Device, Hardware, Protocol, Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.io.files import as_path, optional_path
from puelvis.io.options import TableOptions
from puelvis.studies.discovery import find_cities

if TYPE_CHECKING:
    from puelvis.models.base import Scorer
    from puelvis.studies.findings import SearchResult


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
    dataset: Dataset | str | PathLike[str] | None = None,
    *,
    city: str = SEARCH_CITY,
    data_dir: str | PathLike[str] | None = None,
    samples: bool = False,
    model: str | type["Scorer"] = "elvis",
    space: Mapping[str, Any] | str | PathLike[str] | None = None,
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
    from puelvis.core.devices import device_for
    from puelvis.studies.queue import Backend
    from puelvis.studies.search import SearchPlan, choose_space, run_search
    from puelvis.studies.space import Space
    from puelvis.training.resolve import with_model

    asked, protocol, table_options, device, options = sort_keywords(
        settings | {"model": model}, Settings, Protocol, TableOptions, Device, Searching
    )
    if dataset is None:
        dataset, *others = find_cities(
            [city], optional_path(data_dir), samples=samples
        ).sources.values()
        if others:
            raise InputError(f"{city} holds several cities. Name one with --city.")
    asked = with_model(asked)
    device_for(device.accelerator)
    backend = Backend(track, storage, workers)
    plan = SearchPlan(
        dataset if isinstance(dataset, Dataset) else as_path(dataset),
        asked,
        protocol,
        table_options,
        Hardware.of(device.given()),
        Space.of(choose_space(space, asked.model), asked),
        **options.given(),
    )
    return run_search(plan, backend)
