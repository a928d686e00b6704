"""Files that are either whole or absent, and that say which format they are in."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{path.name}")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` only if the block ends well."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    scratch = _scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill. It becomes `path`, which must be absent or empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Name a new folder, or remove that one first.")
    scratch = _scratch_beside(path.resolve())
    scratch.mkdir()
    try:
        yield scratch
        scratch.replace(path.resolve())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, in whichever Unicode encoding it was saved."""
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: it is not valid JSON ({error}).") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object, {{...}}.")
    return value


def check_format(stored: Mapping[str, Any], newest: int, what: object) -> None:
    """Refuse what a later release wrote, since this one could misread it."""
    version = str(stored.get("format", 1))
    if not version.isdigit() or int(version) > newest:
        raise InputError(
            f"{what} has format {version}, which is newer than this pu-elvis reads (up to "
            f"{newest}). Upgrade pu-elvis."
        )


def home() -> Path:
    """Return the folder of local runs, studies and checkpoints."""
    folder = Path.cwd() / "mlruns"
    folder.mkdir(exist_ok=True)
    return folder


def local_database(name: str) -> str:
    return "sqlite:///" + (home() / name).as_posix().replace("%", "%25").replace("?", "%3F")
