"""Pick the customer photo that best explains a recommendation to each user."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from puelvis.core.errors import InputError
    from puelvis.explainer.explainer import Explainer, Pick
    from puelvis.models.base import Scorer, Users
    from puelvis.sampling.base import Sampler

__version__ = "0.1.0"
__all__ = ["Explainer", "InputError", "Pick", "Sampler", "Scorer", "Users"]

# Loaded on first use: most of them import torch, which the command line's help must not wait for.
_HOMES = {
    "Explainer": "explainer.explainer",
    "InputError": "core.errors",
    "Pick": "explainer.explainer",
    "Sampler": "sampling.base",
    "Scorer": "models.base",
    "Users": "models.base",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'puelvis' has no attribute {name!r}")
    return getattr(import_module(f"puelvis.{_HOMES[name]}"), name)
