"""Pick the customer photo that best explains a recommendation to each user."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from puelvis.core.version import __version__ as __version__

if TYPE_CHECKING:
    from puelvis.api.comparison import benchmark as benchmark
    from puelvis.api.comparison import compare as compare
    from puelvis.api.embedding import embed as embed
    from puelvis.api.search import tune as tune
    from puelvis.api.training import train as train
    from puelvis.core.errors import InputError as InputError
    from puelvis.data.dataset import Dataset as Dataset
    from puelvis.explainer import Explainer as Explainer
    from puelvis.explainer import Pick as Pick
    from puelvis.models.base import Scorer as Scorer
    from puelvis.models.base import Users as Users
    from puelvis.models.losses import Loss as Loss
    from puelvis.reports.report import Benchmark as Benchmark
    from puelvis.sampling.base import Sampler as Sampler
    from puelvis.studies.compare import Comparison as Comparison
    from puelvis.studies.findings import SearchResult as SearchResult
    from puelvis.training.datamodule import PhotoDataModule as PhotoDataModule
    from puelvis.training.module import RankingModule as RankingModule
    from puelvis.training.result import Result as Result

# Loaded on first use: most of them import torch, which the command line's help must not wait for.
_HOMES = {
    "Benchmark": "reports.report",
    "Comparison": "studies.compare",
    "Dataset": "data.dataset",
    "Explainer": "explainer",
    "InputError": "core.errors",
    "Loss": "models.losses",
    "PhotoDataModule": "training.datamodule",
    "Pick": "explainer",
    "RankingModule": "training.module",
    "Result": "training.result",
    "Sampler": "sampling.base",
    "Scorer": "models.base",
    "SearchResult": "studies.findings",
    "Users": "models.base",
    "benchmark": "api.comparison",
    "compare": "api.comparison",
    "embed": "api.embedding",
    "train": "api.training",
    "tune": "api.search",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'puelvis' has no attribute {name!r}")
    return getattr(import_module(f"puelvis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
