"""Goes once the saved model holds a `FittedScorer`, which completes its own settings."""

from importlib import import_module

from puelvis.compat.runs_0_1 import original_values
from puelvis.core.settings import Settings


def completed(settings: Settings) -> Settings:
    model = import_module("puelvis.models").model_class(settings.model)
    return Settings.of(original_values(model) | settings.given())
