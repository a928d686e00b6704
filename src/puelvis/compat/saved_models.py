"""Turns the manifests and tables of older saved models into today's, as plain data.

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

from puelvis.compat.stages import upgrade_stages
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
        "topics": {name: tuple(line) for name, line in lines.get("topics", {}).items()},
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
