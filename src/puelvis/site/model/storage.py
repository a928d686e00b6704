"""Writes and reads a saved model: a manifest, and the files that it names.

A save writes only what has changed, and a server's next load reads only that. The file of the
embeddings is called `looks`, and that of their projection `space`.
"""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from puelvis import __version__
from puelvis.compat.saved_models import format_1_generation, read_encoded, upgrade_manifest
from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest, sha256
from puelvis.core.settings import Settings
from puelvis.geometry.projection import Projection
from puelvis.io.files import copy_owner
from puelvis.models.fitted import FittedScorer
from puelvis.site.model import folder as folders
from puelvis.site.model import upgrade
from puelvis.site.model.catalogue import changes_since, with_changes
from puelvis.site.model.folder import FORMAT, MANIFEST, check_target, locked, read_manifest
from puelvis.site.model.model import Part, Policy, SavedModel
from puelvis.site.model.record import Line, Record, merged, next_segment

_OF_THE_PROJECTION = ("content_width", "takes_root", "same_shot", "photos")


def save(model: SavedModel, folder: Path) -> str:
    """Write a new generation, switch the manifest to it, and only then delete the old one.

    Returns the generation.
    """
    check_target(folder)
    with locked(folder):
        generation = _Generation(model, folder, replaced=check_target(folder))
        try:
            generation.write()
        finally:
            folders.sweep(folder, check_target(folder))
    return generation.name


class _Generation:
    """The files of one save. An edit keeps those of the last save that still hold."""

    def __init__(self, model: SavedModel, folder: Path, replaced: dict[str, Any] | None) -> None:
        self.name = folders.new_generation()
        self._model, self._folder, self._replaced = model, folder, replaced
        is_an_edit = replaced is not None and replaced["generation"] == model.id
        self._stored = {
            name: part
            for name, part in model.stored.items()
            if is_an_edit and part.path.parent == folder
        }
        self._parts: dict[str, Part] = {}

    def write(self) -> None:
        model = self._model
        self._put("weights.safetensors", model.scorer, partial(_write_weights, model.encoded.dtype))
        self._put("users.parquet", model.users, _write_users)
        self._put("learnt.safetensors", model.learnt or None, _write_arrays)
        self._put("rules.safetensors", model.rules or None, _write_lines)
        self._put("topics.safetensors", model.topics or None, _write_lines)
        arrays = {"encoded": model.encoded}
        if model.can_learn_rules:  # A stand-in and its embeddings are made anew by each load.
            self._put("space.safetensors", model.projection, _write_projection)
            arrays["looks"] = model.embeddings
        self._put_catalogue(self._put_matrices(arrays))
        self._put_record()
        self._switch_manifest()

    def _put_matrices(self, arrays: Mapping[str, FloatArray]) -> pd.DataFrame:
        """Append the new rows where the files can take them. Return the catalogue that fits."""
        catalogue, stored = self._model.catalogue, self._stored
        if all(n in stored and folders.can_hold(stored[n].path, arrays[n]) for n in arrays):
            for name, matrix in arrays.items():
                added = folders.append_rows(stored[name].path, matrix, len(stored[name].value))
                self._parts[name] = stored[name]._replace(added=added)
            return catalogue
        # In the catalogue's order, an item is one slice, and no unlisted row is left.
        rows = catalogue["row"].to_numpy()
        for name, matrix in arrays.items():
            self._put(f"{name}.npy", rows, partial(folders.write_rows, matrix))
        return catalogue.assign(row=range(len(catalogue)))

    def _put_catalogue(self, catalogue: pd.DataFrame) -> None:
        stored = self._stored.get("catalogue")
        if stored and (changes := changes_since(stored.value, catalogue)) is not None:
            catalogue = stored.value
            self._put("changes.parquet", changes if len(changes) else None, _write_table)
        self._put("catalogue.parquet", catalogue, _write_table)

    def _put_record(self) -> None:
        stored = [self._stored[name].value for name in _segments(self._stored)]
        kept, segment = next_segment(stored, self._model.record)
        for number, each in enumerate([*stored[:kept], segment or None]):
            self._put(f"record_{number}.parquet", each, Record.write)

    def _put(self, file: str, value: Any, write: Callable[[Any, Path], object]) -> None:
        """Keep the part's stored file if `value` was read from it, or else write a new one."""
        part, suffix = file.split(".")
        if part in self._stored and self._stored[part].value is value:
            self._parts[part] = self._stored[part]
        elif value is not None:
            path = self._folder / f"{part.split('_')[0]}-{self.name}.{suffix}"
            _write(path, partial(write, value))
            self._parts[part] = Part(path, sha256(path), value)

    def _switch_manifest(self) -> None:
        model, parts, target = self._model, self._parts, self._folder / MANIFEST
        space = {name: getattr(model.projection, name) for name in _OF_THE_PROJECTION}
        manifest = {
            "format": FORMAT,
            "written_by": __version__,
            "settings": model.scorer.settings.model_dump(),
            "features": model.features,
            "encoder": model.encoder,
            "about": model.about,
            "policy": model.policy.model_dump(),
            "stages": list(model.stages),
            "space": space if "space" in parts else None,
            "generation": self.name,
            "replaces": format_1_generation(self._replaced),
            "files": {name: part.path.name for name, part in parts.items()},
            "sha256": {name: part.checksum for name, part in parts.items()},
            "added": {name: part.added for name, part in parts.items() if part.added},
        }
        text = json.dumps(manifest | {"checksum": digest(manifest)}, indent=1)
        scratch = self._folder / f"manifest-{self.name}.json"
        _write(scratch, lambda path: path.write_bytes(text.encode()))
        if self._replaced:  # rsync skips a file whose size and time, in seconds, are unchanged.
            moment = max(time.time(), target.stat().st_mtime + 1)
            os.utime(scratch, (moment, moment))
        scratch.replace(target)


def _segments(parts: Mapping[str, object]) -> list[str]:
    """Name the parts of the record, oldest first."""
    return [f"record_{n}" for n in range(sum(name.startswith("record_") for name in parts))]


def _write(path: Path, write: Callable[[Path], object]) -> None:
    path.touch(exist_ok=False)
    mode = path.stat().st_mode
    write(path)
    path.chmod(mode)  # safetensors makes its files private.
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    copy_owner(path.parent, path)


def _write_weights(dtype: np.dtype, scorer: FittedScorer, path: Path) -> None:
    """The tables of users have the precision of the encoded photos."""
    tables = {name: scorer.weights[name].astype(dtype, copy=False) for name in scorer.user_tables}
    _write_arrays({**scorer.weights, **tables}, path)


def _write_projection(projection: Projection, path: Path) -> None:
    _write_arrays({"mean": projection.mean, "matrix": projection.matrix}, path)


def _write_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    safetensors.numpy.save_file({n: np.asarray(a, order="C") for n, a in arrays.items()}, path)


def _write_lines(lines: Mapping[str, Sequence[Line]], path: Path) -> None:
    """Each line is a row: its direction, and then its threshold. Numbers keep the names' order."""
    arrays = {
        f"{number:06} {name}": np.array([np.append(*line) for line in lines[name]])
        for number, name in enumerate(lines)
    }
    _write_arrays(arrays, path)


def _write_users(ids: pd.Series, path: Path) -> None:
    _write_table(ids.to_frame("user"), path)


def _write_table(table: pd.DataFrame, path: Path) -> None:
    repeating = list(table.columns.intersection(["item", "folder", "flaw"]))
    table.to_parquet(
        path, index=False, compression="zstd", use_dictionary=repeating, write_statistics=False
    )


def load(
    folder: Path,
    *,
    earlier: SavedModel | None = None,
    check_arrays: bool = True,
    read_array: folders.Reader = folders.map_file,
) -> SavedModel:
    """Read a model, and take what has not changed from an `earlier` generation of it.

    An edit that leaves the large arrays alone need not `check_arrays`.
    """
    read = partial(_load, earlier.stored if earlier else {}, check_arrays, read_array)
    return _in_one_generation(folder, read_manifest, read)


def read_record(folder: Path) -> Record:
    """Read only the decisions, which outlive a damaged model. A new folder has none."""

    def read(folder: Path, manifest: dict[str, Any]) -> Record:
        if upgrade.lacks_record(manifest):
            if manifest.get("rules"):  # Only the whole model tells what each rule hid.
                with suppress(InputError):
                    return load(folder, check_arrays=False).record
            return upgrade.record_of(folder, manifest)
        parts = _segments(manifest["files"])
        return merged(Record.read(_checked(folder, manifest, part)) for part in parts)

    return _in_one_generation(folder, folders.found_manifest, read)


def _in_one_generation(folder: Path, read_first: Callable, read: Callable) -> Any:
    manifest = read_first(folder)
    while True:
        try:
            return read(folder, manifest) if manifest else Record()
        except FileNotFoundError as error:
            # An edit that ended meanwhile has deleted this generation, and left a newer one.
            before, manifest = manifest, read_first(folder)
            if manifest == before:
                raise InputError(f"The model {folder} is incomplete: {error}.") from error


def _checked(folder: Path, manifest: Mapping[str, Any], part: str) -> Path:
    if sha256(path := folder / folders.files_of(manifest)[part]) != manifest["sha256"][part]:
        raise folders.damaged(path)
    return path


def _load(
    known: Mapping[str, Part],
    check_arrays: bool,
    read_array: folders.Reader,
    folder: Path,
    manifest: dict[str, Any],
) -> SavedModel:
    files, checksums, stored = folders.files_of(manifest), manifest["sha256"], dict[str, Part]()
    added, current = manifest.get("added", {}), upgrade_manifest(manifest)

    def read(part: str, reader: Callable[[Path], Any], *, check: bool = True) -> Any:
        if part not in files:
            return None
        found = Part(folder / files[part], checksums[part], None, added.get(part))
        if part in known and known[part]._replace(value=None) == found:
            stored[part] = known[part]
        else:
            path = _checked(folder, manifest, part) if check else found.path
            stored[part] = found._replace(value=reader(path))
        return stored[part].value

    def matrix(part: str) -> FloatArray:
        if not files[part].endswith(".npy"):
            return read(part, read_encoded)
        rest = read_array, checksums[part] if check_arrays else None, added.get(part)
        return read(part, lambda path: folders.read_rows(path, *rest), check=False)

    users = read("users", lambda path: pd.read_parquet(path)["user"])
    shape = Settings.of(manifest["settings"]), len(users), manifest["features"]
    scorer = read("weights", lambda path: FittedScorer(*shape, _arrays(path)))
    encoded = matrix("encoded")
    catalogue = with_changes(read("catalogue", pd.read_parquet), read("changes", pd.read_parquet))
    catalogue = upgrade.catalogue_of(catalogue, manifest)
    if "space" in files:
        projection = read("space", lambda path: Projection(**_arrays(path), **manifest["space"]))
        embeddings = folders.as_rows(matrix("looks"))
    else:
        projection, embeddings = upgrade.stand_in(scorer, encoded, catalogue["row"].to_numpy())
    model = SavedModel(
        scorer=scorer,
        encoded=encoded,
        catalogue=catalogue,
        users=users,
        features=manifest["features"],
        encoder=manifest["encoder"],
        about=current["about"],
        projection=projection,
        embeddings=embeddings,
        record=merged(read(name, Record.read) for name in _segments(files)),
        policy=Policy.of(manifest.get("policy", {})),
        stages=tuple(current["stages"]),
        rules=read("rules", _read_lines) or current["rules"],
        topics=read("topics", _read_lines) or current["topics"],
        learnt=read("learnt", _arrays) or {},
        id=manifest["generation"],
        stored=stored,
    )
    return upgrade.complete(model, folder, manifest)


def _arrays(path: Path) -> dict[str, Any]:
    return safetensors.numpy.load(path.read_bytes())


def _read_lines(path: Path) -> dict[str, tuple[Line, ...]]:
    return {
        name.partition(" ")[2]: tuple((row[:-1], float(row[-1])) for row in rows)
        for name, rows in sorted(_arrays(path).items())
    }
