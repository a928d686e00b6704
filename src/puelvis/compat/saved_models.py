"""Turns a saved model of format 1 or 2 into today's as it is read, with the same answers."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import safetensors.numpy

from puelvis.compat.marks import as_keys
from puelvis.core.arrays import FloatArray
from puelvis.site.model.catalogue import BLANK, by_item
from puelvis.site.model.folder import files_of
from puelvis.site.model.model import SavedModel
from puelvis.site.model.policy import Policy
from puelvis.site.model.record import Record, keys_of
from puelvis.site.moderation.rules import line_for
from puelvis.site.picks.precompute import precomputed
from puelvis.site.picks.stages import default_stages

_FORMAT_2: dict[str, dict[str, Any]] = {
    "near_duplicates": {"detail_reach": 1e6},
    "personal": {
        "default": 0.5,
        "suits_well": 2.0,
        "suits_well_per_doubling": 2.0,
        "straight_from": 8.0,
        "standardises_prior": True,
    },
    "history": {"liked_weight": 0.0},
    "typicality": {
        "weight": 1.0,
        "full_from_authors": 0,
        "beside_appeal": 1.0,
        "beside_appeal_from_authors": 1,
    },
    "appeal": {"weight": 0.0},
    "boost": {"weight": 1.0},
    "recency": {"weight": 1.0, "max_half_lives": 6.0},
    "last": {"person_above": 1.0},
    "variety": {
        "default": 0.5,
        "repeat_cost": 2 / 3,
        "cluster_repeats": 2,
        "rises_until": 8,
        "max_repeats": 12,
    },
}


def old_stages(has_projection: bool) -> tuple[dict[str, Any], ...]:
    """A model without a projection was trained by version 0.1, whatever its format."""
    stages = {s["stage"]: s | _FORMAT_2.get(s["stage"], {}) for s in default_stages()}
    if not has_projection:
        stages["typicality"] = {"stage": "crowd", "weight": 1.0}
        stages["variety"]["default"] = 0.0
    return tuple(stages.values())


_COLUMNS = {"standing": "typicality", "view": "cluster", "shot": "duplicates", "boost": "boost_0"}


def is_older(manifest: Mapping[str, Any]) -> bool:
    return int(manifest.get("format", 1)) < 3


def read_encoded(path: Path) -> FloatArray:
    """Format 1 kept the encoded photos as tensors, those of a large model in half precision."""
    return safetensors.numpy.load_file(path)["encoded"].astype(np.float32)


def record_of(folder: Path, manifest: Mapping[str, Any]) -> Record:
    """Gather the decisions, which lay in the manifest and the catalogue.

    They had no times. That of the training, in milliseconds, puts them before any of today's,
    which are in nanoseconds, and a later version's after an earlier one's.
    """
    at = int(manifest["about"].get("trained_at", 1) * 1000)
    record = Record().decide("mark", as_keys(manifest["about"].get("removed", ())), at=1)
    for rule in manifest.get("rules", ()):
        name = rule["name"]
        record = record.decide("rule", keys_of([name]), name, json.dumps(rule).encode(), at=at)
    if conditions := Policy.of(manifest.get("policy", {})).show_if:
        record = record.decide("condition", keys_of(conditions), conditions, at=at)
        try:
            photos = pd.read_parquet(folder / files_of(manifest)["catalogue"])
        except (pyarrow.ArrowException, OSError):  # Training again repairs a damaged model.
            return record
        record = record.decide("rejected", photos["key"][~photos["allowed"]], at=at)
    return record


def upgraded(model: SavedModel, folder: Path, manifest: Mapping[str, Any]) -> SavedModel:
    record, catalogue = record_of(folder, manifest), model.catalogue.rename(columns=_COLUMNS)
    is_format_1 = "crowd_score" in catalogue
    if is_format_1:
        catalogue = _from_format_1(catalogue)
    blanks = {name: blank for name, blank in BLANK.items() if name not in catalogue}
    unused = [] if model.policy.boosts else catalogue.columns.intersection(["boost_0"])
    kept = () if is_format_1 else model.stored.keys() - {"catalogue"}
    about = {name: value for name, value in model.about.items() if name != "removed"}
    fitting = [rule for rule in record.rules.values() if rule.fits(model.encoder, model.features)]
    model = replace(
        model,
        catalogue=catalogue.assign(**blanks, trained=catalogue["in_history"]).drop(columns=unused),
        about={"trained_at": model.stored["weights"].path.stat().st_mtime} | about,
        record=record,
        rules={rule.name: line for rule in fitting if (line := line_for(rule, model))},
        stages=old_stages(model.projection is not None),
        stored={part: model.stored[part] for part in kept},
    )
    if not is_format_1:
        return model
    terms = precomputed(model).catalogue.filter(like="term_")
    return replace(model, catalogue=model.catalogue.assign(**terms))


def _from_format_1(catalogue: pd.DataFrame) -> pd.DataFrame:
    """It had no embeddings, so each photo is a cluster of its own, and has no duplicate."""
    catalogue = by_item(
        catalogue.rename(columns={"crowd_score": "typicality"}).assign(
            row=np.arange(len(catalogue)), key=keys_of(catalogue["photo"])
        )
    )
    place = catalogue.groupby("item").cumcount().astype(np.int32)
    return catalogue.assign(cluster=place, duplicates=place)
