"""The prior: the sum of all signals that no request changes. It is a visitor's score."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.site.picks.stage import Signal, Stage
from puelvis.site.picks.stages import label, stages_of

if TYPE_CHECKING:
    from puelvis.site.model.model import SavedModel


def photos_of(model: SavedModel) -> pd.DataFrame:
    """Return the catalogue as signals read it."""
    catalogue = model.catalogue
    votes = catalogue["votes"].ne(False) if "votes" in catalogue else True
    return catalogue.assign(item_number=pd.factorize(catalogue["item"])[0], votes=votes)


def fixed_values(stages: Iterable[Stage], photos: pd.DataFrame) -> dict[Signal, FloatArray]:
    """Return the unweighted values of each signal that has any."""
    found = {}
    for stage in stages:
        if isinstance(stage, Signal) and (values := stage.per_photo(photos)) is not None:
            found[stage] = values = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
            if values.shape != (len(photos),):
                raise InputError(
                    f"{label(stage)}.per_photo gave the shape {values.shape}. It must give one "
                    f"number for each of the {len(photos):,} photos."
                )
    return found


def fixed_parts(model: SavedModel) -> pd.DataFrame:
    """Return each signal's weighted part of the prior, with a row for each photo."""
    found = fixed_values(stages_of(model), photos_of(model))
    parts = {label(signal): signal.weight * values for signal, values in found.items()}
    return pd.DataFrame(parts, model.catalogue.index)
