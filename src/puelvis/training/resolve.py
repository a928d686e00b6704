"""Fills in the settings that the user left out, from the published recipe or from ours."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from pydantic import PrivateAttr

from puelvis.compat.runs_0_1 import Release
from puelvis.core import plugins
from puelvis.core.errors import InputError
from puelvis.core.plugins import KINDS, check_settings, name_of, own_defaults
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train
from puelvis.models import model_class
from puelvis.models.base import Scorer
from puelvis.models.losses import loss_class
from puelvis.sampling import sampler_class
from puelvis.sampling.base import DrawingSampler, Sampler, is_observing, uses_percentile
from puelvis.sampling.pu import PU

PAPER = {
    "batch_size": 820,  # 32,768 rows, at 40 rows a positive.
    "batching": "paper",
    "negatives": 20,
    "precision": "32-true",
    "redraw": False,
    "schedule": "cosine",
    "standardise": False,
    "sparse_updates": False,
    "user_pace": 1.0,
    "user_start": 0.0,
}
_LARGE = 100_000
_STEPS_AN_EPOCH = 100
_FEWEST_STEPS = 2000
_MAX_EPOCHS = 200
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


def plug_ins(settings: Settings) -> dict[str, Any]:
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
        return name in ("model", "seed", *(model.space or ()), *model.defaults)
    return name != "percentile" or uses_percentile(classes["sampler"])


def checked_value(settings: Settings, name: str) -> Any:
    """Return a setting's checked value, so that "0.10" and 0.1 name one method."""
    kind, _, own = name.partition(".")
    if own:
        return check_settings(kind, plug_ins(settings)[kind], settings.own(kind))[own]
    return getattr(settings, name)


def unused(asked: Settings, settings: Settings) -> list[str]:
    """Name the settings that were asked for, and make no difference to a run with `settings`."""
    classes = plug_ins(settings)
    model, idle = classes["model"], set[str]()
    if "loss" in classes:
        is_listwise = classes["loss"].listwise or loss_class(model.loss).listwise
        idle = {"block_size"} if settings.batching == "paper" else {"redraw"}
        idle |= {"negatives"} if is_listwise and settings.batching == "blocked" else set()
        if plugins.is_ours(model) and model.reads != "id":
            idle |= {"standardise", "user_pace", "user_start", "sparse_updates"}
        if issubclass(classes["sampler"], PU) and not settings.stages:
            idle.add("sampler.space")
    return [name for name in asked.given() if name in idle or not applies(name, settings)]


def resolve(
    asked: Settings,
    dataset: Dataset,
    overrides: Overrides | None = None,
    processes: int = 1,
    release: Release | None = None,
) -> Resolved:
    """Lay the user's settings over `overrides`, over the recipe, over the plug-ins' values."""
    asked = with_model(asked)
    given = {name: value for name, value in asked.given().items() if value is not None}
    suggested, suggester = overrides or ({}, "")
    chosen = Settings.of({**suggested, **given})
    classes = plug_ins(chosen)
    recipe, recipe_name = _recipe(chosen, dataset, release or Release())

    own = class_values(classes)
    suggested, given = _share_with_model(suggested, own), _share_with_model(given, own)
    layers: list[Overrides] = [
        (own | recipe, recipe_name),
        (suggested, suggester),
        (given, "given"),
    ]

    def counts(name: str) -> bool:
        """What does not apply would only tell equal runs apart. A misspelt one is refused below."""
        return applies(name, chosen) or (name in given and name.partition(".")[0] in classes)

    layers = [({n: v for n, v in values.items() if counts(n)}, s) for values, s in layers]
    settings = Resolved.of_layers(recipe_name, layers)
    typed = {
        f"{kind}.{name}": value
        for kind, plug_in in classes.items()
        for name, value in check_settings(kind, plug_in, settings.own(kind)).items()
    }
    layers = [({n: typed.get(n, v) for n, v in values.items()}, s) for values, s in layers]
    implied = _implied(settings, classes, dataset)
    needed = _needed(settings, classes, processes)
    return Resolved.of_layers(recipe_name, [*layers, (implied, recipe_name), *needed])


def _recipe(asked: Settings, dataset: Dataset, release: Release) -> tuple[dict[str, Any], str]:
    """Return the values for whatever was not asked, and words for them."""
    model, given = model_class(asked.model), asked.given()
    defaults = release.defaults.get(asked.model, model.defaults)
    if model.loss is None:
        return dict(defaults), "our defaults"
    if asked.preset == "paper" and model.published is None:
        raise InputError(f"{asked.model} has no published recipe. Leave out --preset paper.")
    preset = given.get("preset", "paper" if dataset.origin == "published" else "own")
    if preset == "own" or model.published is None:
        whose = f"{release.name}'s" if asked.model in release.defaults else "our"
        return _scale_to_data(asked.model, defaults, len(dataset)), f"{whose} defaults"
    recipe = {**PAPER, **model.published, **release.published.get(asked.model, {})}
    if "max_epochs" in given:
        recipe["epochs"] = None
    as_of = f" as {release.name} had it" if asked.model in release.published else ""
    return recipe | {"preset": "paper"}, f"the published recipe{as_of}"


def _scale_to_data(name: str, defaults: Mapping[str, Any], photos: int) -> dict[str, Any]:
    """Small data gets small batches, to take enough steps; large data needs fewer epochs."""
    model, recipe = model_class(name), Settings.of(defaults)
    recipe = recipe.but(batch_size=min(max(photos // _STEPS_AN_EPOCH, 64), recipe.batch_size))
    if model.reads == "id":  # Enough epochs to leave the plateau well behind.
        needed = min(_FEWEST_STEPS * recipe.batch_size // photos, _MAX_EPOCHS)
        recipe = recipe.but(max_epochs=max(recipe.max_epochs, needed))
    if photos >= _LARGE:
        dim = (model.published or {}).get("dim", recipe.dim)
        max_epochs = max(recipe.max_epochs // 2, 1)
        recipe = recipe.but(lr=min(recipe.lr, 1e-3), dim=dim, max_epochs=max_epochs)
    return recipe.given()


def _share_with_model(values: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A model that declares its own `dim` or `dropout` gets the value of that general setting."""
    shared = {f"model.{name}": value for name, value in values.items() if f"model.{name}" in own}
    return shared | dict(values)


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
    if is_observing(classes.get("sampler", Sampler)):
        needed.append(({"redraw": True}, f"needed by the sampler {settings.sampler}"))
    if processes > 1 and "loss" in classes:  # NCCL cannot average sparse gradients.
        needed.append(({"sparse_updates": False}, "needed by several processes"))
    return needed


def speed_hint(*runs: Settings) -> str:
    """Return what to tell a user who waits long for these runs."""
    hint = "This uses the paper's batching. --batching blocked is several times faster."
    return hint if any(settings.batching == "paper" for settings in runs) else ""


def departures(settings: Settings, protocol: Protocol) -> list[str]:
    """List what differs from the model's published recipe and the paper's protocol."""
    model = model_class(settings.model)
    published = protocol.model_dump() | Protocol().model_dump(exclude={"split_seed"})
    notes = []
    if model.published is not None:
        published |= PAPER | dict(model.published) | {"loss": model.loss}
    elif settings.model != "random":
        notes.append(f"the model {settings.model}")
    if settings.sampler in ("pu", name_of(PU)):
        published["percentile"] = PU.percentile
        published |= {"sampler.space": PU.space} if settings.stages else {}
    elif settings.sampler not in ("uniform", "published", "none"):
        notes.append(f"the sampler {settings.sampler}")
    ours = settings.model_dump() | protocol.model_dump()
    for name, value in published.items():
        if ours[name] != value:
            ours_is = "chosen on validation" if ours[name] is None else ours[name]
            notes.append(f"{name} {ours_is} (published: {value})")
    return notes


def learnt_users(settings: Settings, dataset: Dataset, train: Train) -> list[str]:
    """Return the ids that get a row in the model's table of users."""
    reads_id = model_class(settings.model).reads in ("id", "both")
    return dataset.user_ids[train.dataset_users].tolist() if reads_id else []


def make_scorer(settings: Settings, users: int, features: int) -> Scorer:
    """Build the model with the initial weights of its seed."""
    torch.manual_seed(settings.seed)
    scorer = model_class(settings.model)(users, features, settings)
    plugins.check_configured(scorer, settings.own("model"))
    return scorer
