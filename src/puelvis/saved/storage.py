"""Writes and reads a saved model: a manifest, and the files that it names."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import safetensors.numpy
import safetensors.torch
import torch

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest, sha256
from puelvis.core.settings import Settings
from puelvis.core.version import __version__
from puelvis.data.features import CHUNK
from puelvis.geometry.projection import Projection
from puelvis.models import model_class
from puelvis.moderation.options import Policy
from puelvis.moderation.takedowns import Takedowns
from puelvis.saved import folder as folders
from puelvis.saved.catalogue import BLANK, from_format_1
from puelvis.saved.folder import FORMAT, MANIFEST, check_target, locked, read_manifest
from puelvis.saved.model import SavedModel

Writer = Callable[[BinaryIO], object]
_MAPPED = ("encoded", "looks")
_OF_THE_SPACE = ("content_width", "takes_root", "same_shot", "photos")
_STORED_COLUMNS = {
    "standing": "typicality",
    "view": "cluster",
    "shot": "duplicates",
    "boost": "boost_0",
}
_LARGE = (*_MAPPED, "weights", "users")


def read_takedowns(folder: Path) -> Takedowns:
    return Takedowns.of(read_manifest(folder))


def save(model: SavedModel, folder: Path) -> str:
    """Write a new generation, switch the manifest to it, and only then delete the old one.

    Large parts that lie in this folder unchanged are kept as they are. Returns the generation.
    """
    check_target(folder)
    with locked(folder):
        older, generation = check_target(folder), folders.new_generation()
        in_use = {folder / name for name in folders.files_of(older).values()} if older else set()
        is_reused = bool(model.stored) and all(path in in_use for path, _ in model.stored.values())
        stored = dict(model.stored) if is_reused else {}
        try:
            for name, write in _writers(model, is_reused).items():
                part, suffix = name.split(".")
                path = _write(folder / f"{part}-{generation}.{suffix}", write)
                stored[part] = path, sha256(path)
            manifest = _describe(model) | {
                "generation": generation,
                "replaces": folders.format_1_generation(older),
                "files": {part: path.name for part, (path, _) in stored.items()},
                "sha256": {part: checksum for part, (_, checksum) in stored.items()},
            }
            text = json.dumps(manifest | {"checksum": digest(manifest)}, indent=1).encode()
            scratch = _write(folder / f"manifest-{generation}.json", lambda file: file.write(text))
            scratch.replace(folder / MANIFEST)
        finally:
            folders.sweep(folder, check_target(folder))
    return generation


def _describe(model: SavedModel) -> dict[str, Any]:
    projection = model.projection
    return {
        "format": FORMAT,
        "written_by": __version__,
        "settings": model.scorer.settings.model_dump(),
        "features": model.features,
        "encoder": model.encoder,
        "about": model.about | {"removed": sorted(model.takedowns.marks)},
        "policy": model.policy.model_dump(),
        "stages": list(model.stages),
        "topics": dict(model.topics),
        "space": projection and {n: getattr(projection, n) for n in _OF_THE_SPACE},
        "rules": [asdict(rule) for rule in model.takedowns.rules],
    }


def _writers(model: SavedModel, is_reused: bool) -> dict[str, Writer]:
    catalogue, writers = model.catalogue, dict[str, Writer]()
    if not is_reused:
        # In the catalogue's order, an item is one slice, and no unlisted row is left.
        rows, catalogue = catalogue["row"].to_numpy(), catalogue.assign(row=range(len(catalogue)))
        weights = {n: value.cpu().contiguous() for n, value in model.scorer.state_dict().items()}
        writers["weights.safetensors"] = lambda file: file.write(safetensors.torch.save(weights))
        writers["users.parquet"] = partial(_write_table, model.users.to_frame("user"))
        writers["encoded.npy"] = partial(_write_rows, model.encoded.numpy(), rows)
        if model.embeddings is not None:
            writers["looks.npy"] = partial(_write_rows, model.embeddings, rows)
    if model.projection:
        arrays = {
            "mean": model.projection.mean,
            "matrix": np.ascontiguousarray(model.projection.matrix),
        }
        writers["space.safetensors"] = lambda file: file.write(safetensors.numpy.save(arrays))
    if model.learnt:
        learnt = {name: np.array(array, order="C") for name, array in model.learnt.items()}
        writers["learnt.safetensors"] = lambda file: file.write(safetensors.numpy.save(learnt))
    return writers | {"catalogue.parquet": partial(_write_table, catalogue)}


def _write(path: Path, write: Writer) -> Path:
    with path.open("xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    return path


def _write_table(table: pd.DataFrame, file: BinaryIO) -> None:
    repeating = list(table.columns.intersection(["item", "folder", "flaw"]))
    table.to_parquet(file, index=False, use_dictionary=repeating, write_statistics=False)


def _write_rows(matrix: FloatArray, rows: IntArray, file: BinaryIO) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(rows), matrix.shape[1])}
    np.lib.format.write_array_header_1_0(file, header)
    for span in spans(len(rows), CHUNK):
        file.write(np.ascontiguousarray(matrix[rows[span]], "<f4").data)


def load(folder: Path, *, check_arrays: bool = True) -> SavedModel:
    """The large arrays are mapped. An edit that leaves them alone need not `check_arrays`."""
    manifest = read_manifest(folder)
    while True:
        try:
            return _load(folder, manifest, check_arrays)
        except FileNotFoundError as error:
            # An edit that ended meanwhile has deleted this generation, and left a newer one.
            before, manifest = manifest, read_manifest(folder)
            if manifest == before:
                raise InputError(f"The model {folder} is incomplete: {error}.") from error


@lru_cache(maxsize=64)
def _checksum(path: Path, *stamp: int) -> str:
    """A server that reloads after an edit reads only the files that are new."""
    return sha256(path)


def _load(folder: Path, manifest: dict[str, Any], check_arrays: bool) -> SavedModel:
    paths = {part: folder / name for part, name in folders.files_of(manifest).items()}
    is_format_1 = "files" not in manifest
    for part, path in paths.items():
        state = path.stat()
        stamp = state.st_ino, state.st_size, state.st_ctime_ns
        is_checked = check_arrays or is_format_1 or part not in _MAPPED
        if is_checked and _checksum(path, *stamp) != manifest["sha256"][part]:
            raise InputError(
                f"{path} is damaged: it does not match its checksum. Restore the model."
            )
    users = pd.read_parquet(paths["users"])["user"]
    settings = Settings.of(manifest["settings"])
    with torch.random.fork_rng(devices=[]):
        scorer = model_class(settings.model)(len(users), manifest["features"], settings)
    try:
        scorer.load_state_dict(safetensors.torch.load(paths["weights"].read_bytes()))
    except RuntimeError as error:
        raise InputError(f"The class {settings.model} no longer fits {folder}: {error}") from error
    about = {"trained_at": paths["weights"].stat().st_mtime} | manifest["about"]
    about.pop("removed", None)
    model = SavedModel(
        scorer.eval(),
        safetensors.torch.load_file(paths["encoded"])["encoded"].to(torch.float32, copy=True)
        if is_format_1
        else torch.from_numpy(_mapped(paths["encoded"])),
        pd.read_parquet(paths["catalogue"]).rename(columns=_STORED_COLUMNS),
        users,
        manifest["features"],
        manifest["encoder"],
        about,
        _read_space(folder, manifest),
        _mapped(paths["looks"]) if "looks" in paths else None,
        Takedowns.of(manifest),
        Policy.of(manifest.get("policy", {})),
        tuple(manifest.get("stages", ())),
        {name: (tuple(way), line) for name, (way, line) in manifest.get("topics", {}).items()},
        safetensors.numpy.load(paths["learnt"].read_bytes()) if "learnt" in paths else {},
        manifest["generation"],
    )
    if is_format_1:
        return from_format_1(model)
    blanks = {name: blank for name, blank in BLANK.items() if name not in model.catalogue}
    model = replace(model, catalogue=model.catalogue.assign(**blanks))
    large = paths.keys() & _LARGE
    return replace(model, stored={part: (paths[part], manifest["sha256"][part]) for part in large})


def _read_space(folder: Path, manifest: dict[str, Any]) -> Projection | None:
    if not manifest.get("space"):
        return None
    arrays = safetensors.numpy.load((folder / manifest["files"]["space"]).read_bytes())
    return Projection(arrays["mean"], arrays["matrix"], **manifest["space"])


def _mapped(path: Path) -> FloatArray:
    """Processes share the pages. The map is copy-on-write, since torch takes no read-only array."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="c"))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}. Restore the model.") from error
