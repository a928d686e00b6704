"""Pick the customer photo that best explains a recommendation to each user."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from puelvis.api.training import train
    from puelvis.core.errors import InputError
    from puelvis.data.dataset import Dataset
    from puelvis.explainer.explainer import Explainer, Pick
    from puelvis.models.base import Scorer, Users
    from puelvis.models.losses import Loss
    from puelvis.sampling.base import Sampler
    from puelvis.training.datamodule import PhotoDataModule
    from puelvis.training.module import RankingModule
    from puelvis.training.result import Result

__version__ = "0.2.0"
__all__ = [
    "Dataset",
    "Explainer",
    "InputError",
    "Loss",
    "PhotoDataModule",
    "Pick",
    "RankingModule",
    "Result",
    "Sampler",
    "Scorer",
    "Users",
    "train",
]

# Loaded on first use: most of them import torch, which the command line's help must not wait for.
_HOMES = {
    "Dataset": "data.dataset",
    "Explainer": "explainer.explainer",
    "InputError": "core.errors",
    "Loss": "models.losses",
    "PhotoDataModule": "training.datamodule",
    "Pick": "explainer.explainer",
    "RankingModule": "training.module",
    "Result": "training.result",
    "Sampler": "sampling.base",
    "Scorer": "models.base",
    "Users": "models.base",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'puelvis' has no attribute {name!r}")
    return getattr(import_module(f"puelvis.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
