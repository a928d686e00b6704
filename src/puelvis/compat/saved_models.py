"""Turns the manifests, tables and stages of older saved models into today's, as plain data.

Format 1 did not name its files, and had no embeddings. Formats 1 and 2 had no record: they kept
their decisions in the manifest, and a takedown as a "mark", a hash that is not today's key.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
import safetensors.numpy

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.core.hashing import digest

MARK_TAG = "puelvis.removed."
"""The start of a registered name's tag for each mark."""
_RENAMED = {"standing": "typicality", "view": "cluster", "shot": "duplicates", "boost": "boost_0"}
_PARTS = {
    "weights": "safetensors",
    "encoded": "safetensors",
    "users": "parquet",
    "catalogue": "parquet",
}
_COLUMNS = ["photo", "item", "author", "folder", "in_history", "crowd_score"]


def format_of(manifest: Mapping[str, Any]) -> int:
    return int(manifest.get("format", 1))


def upgrade_manifest(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return today's `about`, `stages`, `rules` and `topics`."""
    about = {name: value for name, value in manifest["about"].items() if name != "removed"}
    lines = manifest if format_of(manifest) == 3 else {}  # Format 4 has files for them.
    return {
        "about": about,
        "stages": upgrade_stages(manifest),
        "rules": {name: (tuple(line),) for name, line in lines.get("rules", {}).items()},
        "topics": {name: (tuple(line),) for name, line in lines.get("topics", {}).items()},
    }


def upgrade_catalogue(catalogue: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Give the catalogue of format 1 or 2 today's names."""
    catalogue = catalogue.rename(columns=_RENAMED).assign(trained=catalogue["in_history"])
    if not manifest.get("policy", {}).get("boost_column"):
        catalogue = catalogue.drop(columns="boost_0", errors="ignore")
    if "crowd_score" not in catalogue:
        return catalogue
    # Without embeddings, each photo was a cluster of its own, and had no duplicate.
    place = catalogue.groupby("item").cumcount().astype(np.int32)
    catalogue = catalogue.rename(columns={"crowd_score": "typicality"})
    return catalogue.assign(row=np.arange(len(catalogue)), cluster=place, duplicates=place)


def read_encoded(path: Path) -> FloatArray:
    """Format 1 kept the encoded photos as tensors, those of a large model in half precision."""
    return safetensors.numpy.load_file(path)["encoded"].astype(np.float32)


def as_keys(marks: Iterable[str]) -> IntArray:
    return np.array([int(mark, 16) for mark in marks], np.uint64)


def mark_keys(kind: str, ids: Iterable[str]) -> IntArray:
    """`kind` is "photo" or "author"."""
    return as_keys(digest(kind, name) for name in np.array(ids, object).tolist())


def format_1_files(generation: str) -> dict[str, str]:
    return {part: f"{part}-{generation}.{kind}" for part, kind in _PARTS.items()}


def format_1_generation(manifest: Mapping[str, Any] | None) -> str | None:
    """Those files do not prove whose they are, so later manifests go on naming them."""
    if manifest is None:
        return None
    return manifest.get("replaces") if "files" in manifest else manifest["generation"]


def format_1_leftovers(folder: Path, manifest: Mapping[str, Any] | None) -> set[str]:
    """Name the files of the generation that was replaced, and of any that a killed edit left."""
    found = [path.stem[-8:] for path in folder.glob("catalogue-????????.parquet")]
    older = [format_1_generation(manifest), *(name for name in found if _is_whole(folder, name))]
    return {name for each in filter(None, older) for name in format_1_files(each).values()}


def _is_whole(folder: Path, generation: str) -> bool:
    paths = [folder / name for name in format_1_files(generation).values()]
    try:
        columns = pyarrow.parquet.read_schema(paths[-1]).names
    except (pyarrow.ArrowException, OSError):
        return False
    return columns == _COLUMNS and all(path.is_file() for path in paths)


_FORMAT_2: dict[str, dict[str, Any]] = {
    "moderation": {},
    "exclude": {},
    "near_duplicates": {"detail_reach": 1e6},
    "copies": {},
    "personal": {
        "weight": 1.0,
        "default": 0.5,
        "suits_well": 2.0,
        "suits_well_per_doubling": 2.0,
        "straight_from": 8.0,
        "standardises_prior": True,
    },
    "history": {
        "weight": 44.0,
        "liked_weight": 0.0,
        "doubt": 3.0,
        "threshold": 1.5,
        "beside_query": 0.25,
    },
    "query": {"weight": 10.0, "slack": 0.25},
    "shape": {"weight": 4.0},
    "feedback": {"weight": 1.0},
    "appeal": {"weight": 0.0},
    "typicality": {
        "weight": 1.0,
        "full_from_authors": 0,
        "beside_appeal": 1.0,
        "beside_appeal_from_authors": 1,
    },
    "boost": {"weight": 1.0},
    "recency": {"weight": 1.0, "max_half_lives": 6.0},
    "last": {"person_above": 1.0, "match_above": 0.9},
    "pins": {},
    "fallback": {},
    "page_variety": {"cost": 72.0, "first_cards": 2.0, "repeats_above": 0.05},
    "explore": {"uncertainty": 1.5, "uniform_share": 0.3},
    "variety": {
        "default": 0.5,
        "repeat_cost": 2 / 3,
        "cluster_repeats": 2,
        "rises_until": 8,
        "max_repeats": 12,
    },
    "reason": {},
    "size": {},
}
"""Formats 1 and 2 did not store their stages."""
_ADDED_IN_FORMAT_4: dict[str, dict[str, Any]] = {
    "history": {"by_support": False},
    "query": {"likely_only": False},
    "typicality": {"known_for_weight": 0.0},
    "last": {"small_below": 0.0, "text_above": 1.0, "obeys_query": False},
    "reason": {"only_if_alike": False},
}
"""For each setting that came later, the value under which a model picks as it did."""
_VERSION_0_1: dict[str, dict[str, Any]] = {
    "copies": {"reads_all_photos": False},
    "personal": {"replaces_prior": True, "max_history": 2**31},
}
_RUN_EARLIER = {"typicality": "personal", "crowd": "personal", "query": "history"}
"""These stages now run before another. That changes no score, since their parts are summed."""


def upgrade_stages(manifest: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Return a stored model's stages, with every setting that today's code reads."""
    if format_of(manifest) >= 4:
        return tuple(manifest["stages"])
    stored = manifest.get("stages") or _unstored_stages(bool(manifest.get("space")))
    names = [stage["stage"] for stage in stored]
    added = _ADDED_IN_FORMAT_4 | (_VERSION_0_1 if "crowd" in names else {})

    def position(stage: Mapping[str, Any]) -> float:
        name = stage["stage"]
        return names.index(_RUN_EARLIER[name]) - 0.5 if name in _RUN_EARLIER else names.index(name)

    return tuple(added.get(stage["stage"], {}) | stage for stage in sorted(stored, key=position))


def _unstored_stages(has_projection: bool) -> list[dict[str, Any]]:
    """A model without a projection was trained by version 0.1, whatever its format."""
    stages = {name: {"stage": name, **settings} for name, settings in _FORMAT_2.items()}
    if not has_projection:
        stages["typicality"] = {"stage": "crowd", "weight": 1.0}
        stages["variety"]["default"] = 0.0
    return list(stages.values())
