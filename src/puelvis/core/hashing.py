"""Stable names for files, arrays and settings."""

import hashlib
import json
from pathlib import Path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """Return a short, stable name for some arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        as_bytes = getattr(part, "tobytes", None)
        data = as_bytes() if as_bytes else json.dumps(part, sort_keys=True).encode()
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()[:16]
