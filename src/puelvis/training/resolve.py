"""The one place that fills in what the user left out. Each value comes with its source."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PrivateAttr

from puelvis.core.plugins import KINDS, checked, name_of, own_defaults
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.models import model_class
from puelvis.models.losses import loss_class
from puelvis.sampling import sampler_class
from puelvis.sampling.base import DrawingSampler
from puelvis.training.recipes import Recipes

GIVEN = "given"
Overrides = tuple[Mapping[str, Any], str]
"""Values that a search or an older model suggests, and words for where they came from."""


class Resolved(Settings):
    """Every setting of a run, with the value that is used."""

    _sources: dict[str, str] = PrivateAttr(default_factory=dict)
    _recipe: str = PrivateAttr("our defaults")

    @classmethod
    def of_layers(cls, recipe: str, layers: list[Overrides]) -> Self:
        """Lay each set of values over those before it."""
        settings = cls.of({name: value for values, _ in layers for name, value in values.items()})
        settings._sources = {name: source for values, source in layers for name in values}
        settings._recipe = recipe
        return settings

    @property
    def is_trained(self) -> bool:
        return self.loss is not None

    def source(self, name: str) -> str:
        return self._sources.get(name, self._recipe)

    def summary(self) -> str:
        """Say where the settings came from: "dim 64 (given); otherwise our defaults"."""
        if not self.is_trained:
            return "no training"
        by_source: dict[str, list[str]] = {}
        for name, value in self.model_dump(exclude={*KINDS, "seed", "preset", "stages"}).items():
            if self.source(name) != self._recipe:
                by_source.setdefault(self.source(name), []).append(f"{name} {value}")
        parts = [f"{', '.join(named)} ({source})" for source, named in by_source.items()]
        return "; ".join([*parts, f"otherwise {self._recipe}"]) if parts else self._recipe


def with_model(asked: Settings) -> Settings:
    """Name the model, which for a bare --preset paper is the paper's. Check the plug-ins' names."""
    bare_preset = asked.preset == "paper" and "model" not in asked.given()
    asked = asked.but(model="elvis" if bare_preset else asked.model)
    plug_ins(asked)
    return asked


def plug_ins(settings: Settings) -> dict[str, type]:
    """Return the classes of the model and, where it is trained, of the sampler and the loss."""
    model = model_class(settings.model)
    if model.loss is None:
        if settings.sampler != "none":
            sampler_class(settings.sampler)
        return {"model": model}
    loss = loss_class(settings.loss or model.loss)
    return {"model": model, "sampler": sampler_class(settings.sampler), "loss": loss}


def class_values(classes: Mapping[str, type]) -> dict[str, Any]:
    """Return the plug-ins' own settings as their classes have them, such as {"loss.prior": 0.1}."""
    return {
        f"{kind}.{name}": value
        for kind, plug_in in classes.items()
        for name, value in own_defaults(plug_in).items()
    }


def applies(name: str, asked: Settings) -> bool:
    """Whether a setting can make any difference to this model, sampler and loss."""
    classes, (kind, _, own) = plug_ins(with_model(asked)), name.partition(".")
    if own:
        return kind in classes and own in own_defaults(classes[kind])
    if "loss" not in classes:
        model = model_class(asked.model)
        return name in ("model", "seed", *model.space, *model.defaults)
    return name != "percentile" or sampler_class(asked.sampler).percentile is not None


def resolve(
    asked: Settings,
    dataset: Dataset,
    overrides: Overrides | None = None,
    *,
    processes: int = 1,
    recipes: Recipes | None = None,
) -> Resolved:
    """Lay the user's settings over `overrides`, over the recipe, over the plug-ins' values."""
    asked, recipes = with_model(asked), recipes or Recipes()
    given = {name: value for name, value in asked.given().items() if value is not None}
    suggested, suggester = overrides or ({}, "")
    chosen = Settings.of({**suggested, **given})
    classes = plug_ins(chosen)
    recipe, recipe_name = recipes.recipe(chosen, dataset)

    own = class_values(classes)
    layers: list[Overrides] = [(own | recipe, recipe_name), (suggested, suggester), (given, GIVEN)]
    # What does not apply would only tell equal runs apart. A misspelt plug-in setting is an error.
    layers = [
        ({n: v for n, v in values.items() if applies(n, chosen) or _is_kept(n, classes, s)}, s)
        for values, s in layers
    ]
    settings = Resolved.of_layers(recipe_name, layers)
    typed = {
        f"{kind}.{name}": value
        for kind, plug_in in classes.items()
        for name, value in checked(kind, plug_in, settings.own(kind)).items()
    }
    layers = [({n: typed.get(n, v) for n, v in values.items()}, s) for values, s in layers]
    implied = _implied(settings, classes, dataset)
    needed = _needed(settings, classes, processes)
    return Resolved.of_layers(recipe_name, [*layers, (implied, recipe_name), *needed])


def _is_kept(name: str, classes: Mapping[str, type], source: str) -> bool:
    return source == GIVEN and name.partition(".")[0] in classes


def _implied(settings: Settings, classes: Mapping[str, type], dataset: Dataset) -> dict[str, Any]:
    implied: dict[str, Any] = {"stages": dataset.features.stages}
    if "loss" not in classes:
        return implied | {"sampler": "none", "epochs": 0}
    if settings.percentile is None:
        implied["percentile"] = sampler_class(settings.sampler).percentile
    loss = settings.loss or model_class(settings.model).loss
    return implied | {"loss": name_of(loss) if isinstance(loss, type) else loss}


def _needed(settings: Settings, classes: Mapping[str, type], processes: int) -> list[Overrides]:
    """Return what the run cannot do without, whatever was asked."""
    needed: list[Overrides] = []
    if issubclass(classes.get("sampler", object), DrawingSampler) and settings.batching != "paper":
        needed.append(({"batching": "paper"}, f"needed by the sampler {settings.sampler}"))
    if processes > 1 and "loss" in classes:  # NCCL cannot average sparse gradients.
        needed.append(({"sparse_updates": False}, "needed by several processes"))
    return needed
