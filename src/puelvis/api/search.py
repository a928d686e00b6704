"""`puelvis.tune`: a search of settings, judged on validation."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

from puelvis.core.config import sort_keywords
from puelvis.core.devices import device_for
from puelvis.core.errors import InputError
from puelvis.core.settings import Device, Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.io.files import as_path
from puelvis.io.options import TableOptions
from puelvis.models import model_class
from puelvis.models.base import Scorer
from puelvis.studies.findings import SearchResult
from puelvis.studies.options import Searching
from puelvis.studies.space import Space, read_space
from puelvis.studies.tune import SearchJob, search_untracked
from puelvis.training.resolve import with_model


def tune(
    dataset: Dataset | str | PathLike[str],
    *,
    model: str | type[Scorer] = "elvis",
    space: Mapping[str, Any] | str | PathLike[str] | None = None,
    trials: int = 25,
    search: Literal["random", "tpe"] = "random",
    pruner: Literal["median", "halving", "hyperband"] | None = None,
    workers: int = 1,
    storage: str | None = None,
    track: bool = True,
    **settings: Any,
) -> SearchResult:
    """Search a model's settings for the best NDCG@10 on validation. Test is never read.

    >>> found = puelvis.tune(dataset, space={"lr": {"low": 1e-4, "high": 1e-2, "log": True}})
    >>> puelvis.train(dataset, **found.best)

    Args:
        dataset: A Dataset, or its folder.
        model: A model's name or class.
        space: For each setting, such as "dim" or "loss.margin", a list of values or a range of
            `low`, `high`, and optionally `log` or `step`. Or a TOML file. By default, the model's.
        trials: How many distinct cells to try, those of earlier calls included.
        search: Choose cells at random, or with Optuna's TPE.
        pruner: Stop hopeless trials early, with this pruner of Optuna.
        workers: Processes that share the trials. They must be able to import any plug-in, and a
            script that starts them needs `if __name__ == "__main__":`.
        storage: The URL of the database that workers share.
        track: Log to MLflow, and resume an earlier call. With False, nothing is written.
        **settings: The other flags of `puelvis tune`, such as `sampler`, `loss`, `max_epochs` and
            `accelerator`. One that the space has too is fixed at this value.
    """
    named = {"model": model, "trials": trials, "search": search, "pruner": pruner}
    asked, protocol, table_options, device, options = sort_keywords(
        settings | named, Settings, Protocol, TableOptions, Device, Searching
    )
    asked = with_model(asked)
    device_for(device.accelerator)
    if workers < 1 or (not track and (workers > 1 or storage)):
        raise InputError("`workers` must be 1 or more. More, or a `storage`, needs track=True.")
    if isinstance(space, str | PathLike):
        space = read_space(as_path(space), asked.model)
    plan = SearchJob(
        dataset if isinstance(dataset, Dataset) else as_path(dataset),
        asked,
        protocol,
        table_options,
        Hardware.of(device.given()),
        Space.of(model_class(asked.model).space if space is None else space, asked),
        options,
    )
    if not track:
        return search_untracked(plan)
    from puelvis.studies.tracked_search import search_tracked

    return search_tracked(plan, storage, workers)
