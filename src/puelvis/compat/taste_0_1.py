"""Version 0.1's `taste` had none of today's settings, and stored no values for them."""

from typing import Any

from puelvis.core.settings import Settings
from puelvis.models import model_class
from puelvis.models.taste import Taste

VALUES = {"model.discriminant": False, "model.focus": 0.0, "model.enough_photos": 0}
"""These give that model."""


def values_before(model: type) -> dict[str, Any]:
    """Return those of the values that a model's class inherits from `Taste`."""
    if not issubclass(model, Taste):
        return {}
    subclasses = model.__mro__[: model.__mro__.index(Taste)]
    overridden = {f"model.{name}" for each in subclasses for name in vars(each)}
    return {name: value for name, value in VALUES.items() if name not in overridden}


def completed(settings: Settings) -> Settings:
    """Give a stored model's settings the values that they lack."""
    return Settings.of(values_before(model_class(settings.model)) | settings.given())
