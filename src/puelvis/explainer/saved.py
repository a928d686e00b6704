"""A saved model on disk: a manifest, and the generation of files that it names."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor

from puelvis import __version__
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest, sha256
from puelvis.core.settings import Settings
from puelvis.io.files import atomic, check_format, read_json, write_json
from puelvis.io.tensors import save_tensors
from puelvis.models import model_class
from puelvis.models.base import Scorer

FORMAT = 1
MANIFEST = "manifest.json"
_LOCK = ".lock"
_FILES = {
    "weights": "safetensors",
    "encoded": "safetensors",
    "catalogue": "parquet",
    "users": "parquet",
}
_OURS = re.compile(
    rf"({'|'.join(_FILES)})-[0-9a-f]{{8}}\.\w+|\.[0-9a-f]{{8}}\.partial\..*|\.tmp\w{{6}}"
)
_HALVED_ABOVE = 256 * 2**20
"""Encoded photos that would take more bytes than this are stored as float16."""


@dataclass(frozen=True)
class SavedModel:
    """Everything that explaining needs. It holds no raw feature vector."""

    scorer: Scorer
    encoded: Tensor
    """One row per row of the catalogue."""
    catalogue: pd.DataFrame
    """photo, item, author; the `folder` that a photo's path starts from; whether it is `in_history`
    of its author; its `crowd_score`."""
    users: pd.Series
    """The id of each row of the scorer's table of users; null for a forgotten one."""
    features: int
    encoder: str | None
    about: dict[str, Any]
    """Where it came from: dataset, synthetic, run_id."""


def check_target(folder: Path) -> None:
    """Refuse to save over anything but a model, or among other files."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is saved as a folder.")
    if (folder / MANIFEST).exists():
        try:
            manifest = read_json(folder / MANIFEST)
        except InputError:
            manifest = {}
        if "generation" in manifest:
            check_format(manifest, FORMAT, folder)
            return
    ours = [path for path in folder.glob("*") if _OURS.fullmatch(path.name)]
    allowed = {_LOCK, MANIFEST} if ours else {_LOCK}
    if any(path not in ours and path.name not in allowed for path in folder.glob("*")):
        raise InputError(f"{folder} holds files that are no model. Name a new or empty folder.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot create {folder}: {nearest} is not a folder that you may write.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. Readers need no lock."""
    with FileLock(folder / _LOCK, is_singleton=True):
        yield


def save(model: SavedModel, folder: Path) -> None:
    """Write a new generation, switch the manifest to it, and only then delete the old one."""
    check_target(folder)
    folder.mkdir(parents=True, exist_ok=True)
    generation = uuid.uuid4().hex[:8]
    paths = _paths(folder, generation)
    is_large = model.encoded.nbytes > _HALVED_ABOVE
    fits_half = is_large and max(map(abs, model.encoded.aminmax())) < torch.finfo(torch.half).max
    with locked(folder):
        try:
            save_tensors(paths["weights"], model.scorer.state_dict())
            save_tensors(
                paths["encoded"], {"encoded": model.encoded.half() if fits_half else model.encoded}
            )
            for name, table in (
                ("catalogue", model.catalogue),
                ("users", model.users.to_frame("user")),
            ):
                with atomic(paths[name]) as scratch:
                    table.to_parquet(scratch, index=False)
        except BaseException:
            for path in paths.values():
                path.unlink(missing_ok=True)
            raise
        manifest = {
            "format": FORMAT,
            "written_by": __version__,
            "generation": generation,
            "settings": model.scorer.settings.model_dump(),
            "features": model.features,
            "encoder": model.encoder,
            "about": model.about,
            "sha256": {name: sha256(path) for name, path in paths.items()},
        }
        write_json(folder / MANIFEST, manifest | {"checksum": digest(manifest)})
        for path in folder.iterdir():
            if _OURS.fullmatch(path.name) and path not in paths.values():
                path.unlink()


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is no saved model: it has no {MANIFEST}. `train --out` saves one."
        )
    manifest = read_json(folder / MANIFEST)
    check_format(manifest, FORMAT, folder)
    if manifest.pop("checksum", None) != digest(manifest):
        raise InputError(
            f"{folder / MANIFEST} is damaged or was edited. Restore it, or train again."
        )
    return manifest


def load(folder: Path) -> SavedModel:
    manifest = read_manifest(folder)
    while True:
        try:
            return _load(folder, manifest)
        except FileNotFoundError as error:
            # An edit that ended meanwhile has deleted this generation, and left a newer one.
            before, manifest = manifest, read_manifest(folder)
            if manifest == before:
                raise InputError(f"The model {folder} is incomplete: {error}.") from error


def _paths(folder: Path, generation: str) -> dict[str, Path]:
    return {name: folder / f"{name}-{generation}.{kind}" for name, kind in _FILES.items()}


def _load(folder: Path, manifest: dict[str, Any]) -> SavedModel:
    paths = _paths(folder, manifest["generation"])
    for name, path in paths.items():
        if sha256(path) != manifest["sha256"][name]:
            raise InputError(
                f"{path} is damaged: it does not match its checksum. Restore the model."
            )
    users = pd.read_parquet(paths["users"])["user"]
    settings = Settings.of(manifest["settings"])
    with torch.random.fork_rng(devices=[]):
        scorer = model_class(settings.model)(len(users), manifest["features"], settings)
    try:
        scorer.load_state_dict(load_file(paths["weights"]))
    except RuntimeError as error:
        raise InputError(f"The class {settings.model} no longer fits {folder}: {error}") from error
    encoded = load_file(paths["encoded"])["encoded"].to(torch.float32, copy=True)
    catalogue = pd.read_parquet(paths["catalogue"])
    return SavedModel(
        scorer.eval(),
        encoded,
        catalogue,
        users,
        manifest["features"],
        manifest["encoder"],
        manifest["about"],
    )
