"""The two recipes, the published one and ours, and where a run departs from the paper."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.models import model_class
from puelvis.sampling import sampler_class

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


@dataclass(frozen=True)
class Recipes:
    """Today's recipes, or an earlier release's: the fields hold what differed then, by model."""

    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    published: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    release: str = ""

    def recipe(self, asked: Settings, dataset: Dataset) -> tuple[dict[str, Any], str]:
        """Return the values for whatever was not asked, and words for them."""
        model, given = model_class(asked.model), asked.given()
        defaults = self.defaults.get(asked.model, model.defaults)
        if model.loss is None:
            return dict(defaults), "our defaults"
        if asked.preset == "paper" and model.published is None:
            raise InputError(f"{asked.model} has no published recipe. Leave out --preset paper.")
        preset = given.get("preset", "paper" if dataset.origin == "published" else "own")
        if preset == "own" or model.published is None:
            whose = f"{self.release}'s" if asked.model in self.defaults else "our"
            return _sized(asked.model, defaults, len(dataset)), f"{whose} defaults"
        recipe = {**PAPER, **model.published, **self.published.get(asked.model, {})}
        if "max_epochs" in given:
            recipe["epochs"] = None
        as_of = f" as {self.release} had it" if asked.model in self.published else ""
        return recipe | {"preset": "paper"}, f"the published recipe{as_of}"


def _sized(name: str, defaults: Mapping[str, Any], photos: int) -> dict[str, Any]:
    """Small data gets small batches, to take enough steps; large data needs fewer epochs."""
    model, recipe = model_class(name), Settings.of(defaults)
    recipe = recipe.but(batch_size=min(max(photos // _STEPS_AN_EPOCH, 64), recipe.batch_size))
    if model.reads == "id":  # Enough epochs to leave the plateau well behind.
        needed = min(_FEWEST_STEPS * recipe.batch_size // photos, _MAX_EPOCHS)
        recipe = recipe.but(max_epochs=max(recipe.max_epochs, needed))
    if photos >= _LARGE:
        dim = (model.published or {}).get("dim", recipe.dim)
        recipe = recipe.but(
            lr=min(recipe.lr, 1e-3), dim=dim, max_epochs=max(recipe.max_epochs // 2, 1)
        )
    return recipe.given()


def departures(settings: Settings, protocol: Protocol) -> list[str]:
    """List what differs from the model's published recipe and the paper's protocol."""
    model = model_class(settings.model)
    published = protocol.model_dump() | Protocol().model_dump(exclude={"split_seed"})
    notes = []
    if model.published is not None:
        published |= PAPER | dict(model.published) | {"loss": model.loss}
    elif settings.model != "random":
        notes.append(f"the model {settings.model}")
    if settings.sampler == "pu":
        published["percentile"] = sampler_class("pu").percentile
    elif settings.sampler not in ("uniform", "published", "none"):
        notes.append(f"the sampler {settings.sampler}")
    ours = settings.model_dump() | protocol.model_dump()
    for name, value in published.items():
        if ours[name] != value:
            ours_is = "chosen on validation" if ours[name] is None else ours[name]
            notes.append(f"{name} {ours_is} (published: {value})")
    return notes
