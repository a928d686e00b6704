"""Fills in the settings that the user left out, and says where a run departs from the paper."""

from typing import Any

from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.models import model_class
from puelvis.sampling import sampler_class

PAPER = {
    "batch_size": 820,  # 32,768 rows, at 40 rows a positive.
    "batching": "paper",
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
_MOST_EPOCHS = 200


def with_model(asked: Settings) -> Settings:
    """Name the model, which for a bare --preset paper is the paper's. Check the names."""
    bare_preset = asked.preset == "paper" and "model" not in asked.given()
    asked = asked.but(model="elvis" if bare_preset else asked.model)
    model_class(asked.model), sampler_class(asked.sampler)
    return asked


def resolve(asked: Settings, dataset: Dataset) -> Settings:
    """Return every setting of a run: the user's over the recipe's."""
    asked = with_model(asked)
    model, given = model_class(asked.model), asked.given()
    stages = {"stages": dataset.features.stages} if dataset.features.stages else {}
    if model.loss is None:
        kept = {
            name: given[name]
            for name in ("model", "seed", *model.space, *model.defaults)
            if name in given
        }
        return Settings.of({**model.defaults, **kept, **stages, "sampler": "none", "epochs": 0})
    if asked.preset == "paper" and model.published is None:
        raise InputError(f"{asked.model} has no published recipe. Leave out --preset paper.")
    preset = given.get("preset", "paper" if dataset.origin == "published" else "own")
    if preset == "paper" and model.published is not None:
        recipe = {**PAPER, **model.published, "preset": "paper"}
        if "max_epochs" in given:
            recipe["epochs"] = None
    else:
        recipe = _own_recipe(asked.model, len(dataset))
    settings = Settings.of(recipe | given | stages)
    usual = sampler_class(settings.sampler).percentile
    return settings.but(percentile=usual) if None in (usual, settings.percentile) else settings


def _own_recipe(name: str, photos: int) -> dict[str, Any]:
    """Small data gets small batches, to take enough steps; large data needs fewer epochs."""
    model = model_class(name)
    recipe = Settings.of(model.defaults)
    recipe = recipe.but(batch_size=min(max(photos // _STEPS_AN_EPOCH, 64), recipe.batch_size))
    if model.reads == "id":  # Enough epochs to leave the plateau well behind.
        needed = min(_FEWEST_STEPS * recipe.batch_size // photos, _MOST_EPOCHS)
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
        published |= PAPER | dict(model.published)
    elif settings.model != "random":
        notes.append(f"the model {settings.model}")
    if settings.sampler == "pu":
        published["percentile"] = sampler_class("pu").percentile
    elif settings.sampler not in ("uniform", "none"):
        notes.append(f"the sampler {settings.sampler}")
    ours = settings.model_dump() | protocol.model_dump()
    for name, value in published.items():
        if ours[name] != value:
            ours_is = "chosen on validation" if ours[name] is None else ours[name]
            notes.append(f"{name} {ours_is} (published: {value})")
    return notes
