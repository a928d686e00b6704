"""A model's folder: its manifest, its lock, and which of its files are ours to replace."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from puelvis.compat.saved_models import format_1_files, format_1_leftovers
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.io.files import check_format, check_writable, copy_owner, read_json

FORMAT = 4
MANIFEST = "manifest.json"
_LOCK = ".lock"
_OUR_KEYS = {"written_by", "generation", "settings", "sha256", "about"}
_NAME = re.compile(r"([a-z]+)-([0-9a-f]{8})([0-9a-f]{8})\.(json|npy|parquet|safetensors)")


def new_generation() -> str:
    """Its second half is a checksum of its first, so a file that bears it is provably ours.

    That holds even for what a killed writer left, which no manifest names.
    """
    start = secrets.token_hex(4)
    return start + _check_digits(start)


def _check_digits(start: str) -> str:
    return digest("pu-elvis", start)[:8]


def _is_ours(path: Path) -> bool:
    name = _NAME.fullmatch(path.name)
    return name is not None and name[3] == _check_digits(name[2])


def files_of(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Name the file of each part."""
    return manifest.get("files") or format_1_files(manifest["generation"])


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is no saved model: it has no {MANIFEST}. `train --out` saves one."
        )
    manifest = read_json(folder / MANIFEST)
    if not manifest.keys() & {"written_by", "checksum"}:
        raise InputError(f"{folder} is no saved model: its {MANIFEST} is not one of ours.")
    check_format(manifest, FORMAT, folder)
    if manifest.pop("checksum", None) != digest(manifest):
        raise InputError(
            f"{folder / MANIFEST} is damaged or was edited. Restore it, or train again."
        )
    return manifest


def found_manifest(folder: Path) -> dict[str, Any] | None:
    """Return the manifest of any model here, even an edited one: training again repairs that."""
    try:
        manifest = read_json(folder / MANIFEST)
    except (InputError, OSError):
        return None
    if not manifest.keys() >= _OUR_KEYS:
        return None
    check_format(manifest, FORMAT, folder)
    return manifest


def check_target(folder: Path) -> dict[str, Any] | None:
    """Refuse to save over anything but a model, or among other files. Return its manifest."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is saved as a folder.")
    check_writable(folder)
    if manifest := found_manifest(folder):
        return manifest
    for path in folder.glob("*"):
        if not (_is_ours(path) or (path.name == _LOCK and not path.stat().st_size)):
            raise InputError(
                f"{folder} holds files that are no model, such as {path.name}. Name a new or empty "
                "folder."
            )
    return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. Readers need no lock."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK, is_singleton=True):
        copy_owner(folder, folder / _LOCK)
        yield


def sweep(folder: Path, manifest: Mapping[str, Any] | None) -> None:
    """Delete those of our files that the manifest does not use. The caller holds the lock."""
    named = format_1_leftovers(folder, manifest)
    used = files_of(manifest).values() if manifest else ()
    for path in folder.iterdir():
        if path.name not in used and (path.name in named or _is_ours(path)):
            try:
                path.unlink()
            except PermissionError:  # Windows keeps a file for as long as any process maps it.
                log.warning(f"{path} is in use, and still holds the old data. Run this again.")
