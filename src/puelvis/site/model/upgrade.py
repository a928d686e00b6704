"""Makes today's objects of what `compat` reads from an older saved model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from puelvis.compat.saved_models import as_keys, format_of, upgrade_catalogue
from puelvis.core.arrays import FloatArray, IntArray, unit
from puelvis.geometry.projection import Projection
from puelvis.models.fitted import FittedScorer
from puelvis.site.model.catalogue import BLANK, by_item
from puelvis.site.model.folder import files_of
from puelvis.site.model.model import Policy, SavedModel
from puelvis.site.model.record import Record, keys_of


@dataclass(frozen=True)
class _StandIn(Projection):
    """Version 0.1 fitted no projection, and compared photos as its scorer encodes them."""

    scorer: FittedScorer

    def of(self, vectors: FloatArray) -> FloatArray:
        return unit(self.scorer.encode(vectors) - self.mean)


def stand_in(
    scorer: FittedScorer, encoded: FloatArray, rows: IntArray
) -> tuple[Projection, FloatArray]:
    """Return a projection and embeddings for a model that has none."""
    centre, width = encoded[rows].mean(0), encoded.shape[1]
    projection = _StandIn(centre, np.eye(width, dtype=np.float32), width, False, np.inf, 0, scorer)
    return projection, unit(encoded - centre)


def catalogue_of(stored: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Return the catalogue with today's columns."""
    if lacks_record(manifest):
        stored = upgrade_catalogue(stored, manifest)
    if "key" not in stored:
        stored = by_item(stored.assign(key=keys_of(stored["photo"])))
    return stored.assign(**{name: blank for name, blank in BLANK.items() if name not in stored})


def lacks_record(manifest: Mapping[str, Any]) -> bool:
    return format_of(manifest) < 3


def record_of(folder: Path, manifest: Mapping[str, Any]) -> Record:
    """Gather the decisions, which lay in the manifest and the catalogue.

    They had no times. That of the training, in milliseconds, puts them before any of today's,
    which are in nanoseconds, and a later version's after an earlier one's.
    """
    at = int(manifest["about"].get("trained_at", 1) * 1000)
    at += "version" in manifest["about"]  # A registered name was taught through its served copy.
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


def complete(model: SavedModel, folder: Path, manifest: Mapping[str, Any]) -> SavedModel:
    """Add what an older format did not store."""
    if model.learnt and not model.learnt["looks"].size:  # It was fitted without embeddings.
        zeros = np.zeros(model.embeddings.shape[1], np.float32)
        tastes = np.tile(zeros, (len(model.learnt["tastes"]), 1))
        padded = {"looks": zeros, "looks_variance": zeros, "tastes": tastes}
        model = replace(model, learnt={**model.learnt, **padded})
    if not lacks_record(manifest):
        return model
    record = record_of(folder, manifest)
    rules = [rule for rule in record.rules.values() if rule.fits(model.encoder, model.features)]
    hidden = model.catalogue[model.catalogue["avoided"]]
    for rule in rules:  # They did not list their matches, which another training could let through.
        margins = model.margins(rule.lines, hidden["row"].to_numpy())
        caught = replace(rule, matches=tuple(hidden["key"][margins >= 0].tolist()))
        at = int(record.held("rule")["time"].iloc[0])
        record = record.decide("rule", keys_of([rule.name]), rule.name, caught.to_json(), at=at)
    reusable = model.stored.keys() - {"catalogue"} if format_of(manifest) == 2 else ()
    return replace(
        model,
        about={"trained_at": model.stored["weights"].path.stat().st_mtime} | model.about,
        record=record,
        rules={rule.name: rule.lines for rule in rules},
        stored={part: model.stored[part] for part in reusable},
    )
