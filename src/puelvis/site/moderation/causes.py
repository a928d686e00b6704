"""Says which takedown, condition or rule hides a photo."""

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.site.model.model import SavedModel
from puelvis.site.moderation.rules import among, margins


def why_hidden(model: SavedModel, photo: str) -> list[str]:
    """Return a sentence for each cause. There is none for a photo that is shown, or unknown."""
    listed = model.catalogue[model.catalogue["photo"] == photo]
    if not len(listed):
        is_down = model.record.takes_down(pd.DataFrame({"photo": [photo]})).item()
        return ["It was taken down with `remove-photo`."] if is_down else []
    return [f"It is hidden by {cause}." for cause in hidden_by(model, listed)]


def hidden_by(model: SavedModel, photos: pd.DataFrame) -> dict[str, int]:
    """Count how many of some rows of the catalogue each cause hides."""
    failed = model.record.held("rejected")["name"].reindex(photos["key"]).dropna().value_counts()
    conditions = " and ".join(map(repr, model.record.conditions))
    counts = {
        f"the condition {name!r}" if name else f"the conditions ({conditions})": count
        for name, count in failed.items()
    }
    for name, caught in caught_by(model, photos[photos["avoided"]]).items():
        if caught.any() and not model.record.rules[name].soft:
            counts[f"the rule {name!r}"] = int(caught.sum())
    return counts


def caught_by(model: SavedModel, photos: pd.DataFrame) -> dict[str, BoolArray]:
    """Tell for each rule, soft ones too, which of some rows of the catalogue it catches."""
    rows, keys = photos["row"].to_numpy(), photos["key"].to_numpy()
    return {
        name: rule.catches(margins(model, model.rules.get(name), rows), keys)
        for name, rule in model.record.rules.items()
    }


def verdicts(model: SavedModel, name: str) -> pd.DataFrame:
    """Return the catalogue, with what one rule makes of each photo."""
    catalogue, rules = model.catalogue, model.record.rules
    keys, caught = catalogue["key"].to_numpy(), caught_by(model, catalogue)
    others = [caught[other] for other in rules if other != name and not rules[other].soft]
    return catalogue.assign(
        margin=margins(model, model.rules.get(name)),
        hides=caught[name],
        example=among(keys, rules[name].examples),
        kept=among(keys, rules[name].kept),
        otherwise_hidden=np.logical_or.reduce([~catalogue["allowed"].to_numpy(), *others]),
    )
