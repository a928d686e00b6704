"""The files of a saved model of format 1, whose manifest did not name them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet

_PARTS = {
    "weights": "safetensors",
    "encoded": "safetensors",
    "users": "parquet",
    "catalogue": "parquet",
}
_COLUMNS = ["photo", "item", "author", "folder", "in_history", "crowd_score"]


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
