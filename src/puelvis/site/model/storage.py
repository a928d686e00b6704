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
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import safetensors.numpy

from puelvis.compat.saved_models import format_1_generation, read_encoded, upgrade_manifest
from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest, sha256
from puelvis.core.settings import Settings
from puelvis.core.version import __version__
from puelvis.geometry.projection import Projection
from puelvis.io.files import copy_owner
from puelvis.models.fitted import FittedScorer
from puelvis.site.model import folder as folders
from puelvis.site.model import matrices, upgrade
from puelvis.site.model.catalogue import changes_since, with_changes
from puelvis.site.model.folder import FORMAT, MANIFEST, check_target, locked, read_manifest
from puelvis.site.model.model import Part, SavedModel
from puelvis.site.model.policy import Policy
from puelvis.site.model.record import Line, Record, merged, next_segment

Writer = Callable[[BinaryIO], object]
_OF_THE_PROJECTION = ("content_width", "takes_root", "same_shot", "photos")


def save(model: SavedModel, folder: Path) -> str:
    """Write a new generation, switch the manifest to it, and only then delete the old one.

    Returns the generation.
    """
    check_target(folder)
    with locked(folder):
        replaced, generation = check_target(folder), folders.new_generation()
        is_an_edit = replaced is not None and replaced["generation"] == model.id
        stored = {n: p for n, p in model.stored.items() if is_an_edit and p.path.parent == folder}
        try:
            kept, writers, added = _plan(model, stored)
            files = {name: (stored[name].path, stored[name].checksum) for name in kept}
            for name, write in writers.items():
                part, suffix = name.split(".")
                path = _write(folder / f"{part.split('_')[0]}-{generation}.{suffix}", write)
                files[part] = path, sha256(path)
            manifest = _describe(model) | {
                "generation": generation,
                "replaces": format_1_generation(replaced),
                "files": {part: path.name for part, (path, _) in files.items()},
                "sha256": {part: checksum for part, (_, checksum) in files.items()},
                "added": added,
            }
            text = json.dumps(manifest | {"checksum": digest(manifest)}, indent=1).encode()
            scratch = _write(folder / f"manifest-{generation}.json", lambda file: file.write(text))
            if replaced:  # rsync skips a file whose size and time, in seconds, are unchanged.
                moment = max(time.time(), (folder / MANIFEST).stat().st_mtime + 1)
                os.utime(scratch, (moment, moment))
            scratch.replace(folder / MANIFEST)
        finally:
            folders.sweep(folder, check_target(folder))
    return generation


def _describe(model: SavedModel) -> dict[str, Any]:
    space = {name: getattr(model.projection, name) for name in _OF_THE_PROJECTION}
    return {
        "format": FORMAT,
        "written_by": __version__,
        "settings": model.scorer.settings.model_dump(),
        "features": model.features,
        "encoder": model.encoder,
        "about": model.about,
        "policy": model.policy.model_dump(),
        "stages": list(model.stages),
        "space": space,
    }


def _plan(
    model: SavedModel, stored: Mapping[str, Part]
) -> tuple[list[str], dict[str, Writer], dict[str, Any]]:
    """Return the parts to keep and the files to write. Rows are added to the matrices at once."""
    kept, writers, added = list[str](), dict[str, Writer](), dict[str, Any]()
    arrays, projection = {"encoded": model.encoded}, None
    if model.can_learn_rules:  # A stand-in and its embeddings are made anew by each load.
        arrays["looks"], projection = model.embeddings, model.projection
    topics = {name: [line] for name, line in model.topics.items()}
    for name, value, write in [
        ("weights.safetensors", model.scorer, partial(_write_weights, model)),
        ("users.parquet", model.users, partial(_write_table, model.users.to_frame("user"))),
        ("space.safetensors", projection, partial(_write_projection, model)),
        ("learnt.safetensors", model.learnt or None, partial(_write_arrays, model.learnt)),
        ("rules.safetensors", model.rules or None, partial(_write_lines, model.rules)),
        ("topics.safetensors", model.topics or None, partial(_write_lines, topics)),
    ]:
        if (part := name.split(".")[0]) in stored and stored[part].value is value:
            kept.append(part)
        elif value is not None:
            writers[name] = write

    catalogue = model.catalogue
    if all(
        name in stored and matrices.can_hold(stored[name].path, arrays[name]) for name in arrays
    ):
        for name, matrix in arrays.items():
            added[name] = matrices.append_rows(stored[name].path, matrix, len(stored[name].value))
            kept.append(name)
    else:
        # In the catalogue's order, an item is one slice, and no unlisted row is left.
        rows, catalogue = catalogue["row"].to_numpy(), catalogue.assign(row=range(len(catalogue)))
        writers |= {f"{n}.npy": partial(matrices.write_rows, arrays[n], rows) for n in arrays}

    changes = changes_since(stored["catalogue"].value, catalogue) if "catalogue" in stored else None
    if changes is None:
        writers["catalogue.parquet"] = partial(_write_table, catalogue)
    else:
        kept.append("catalogue")
        writers |= {"changes.parquet": partial(_write_table, changes)} if len(changes) else {}

    segments = _segments(stored)
    count, segment = next_segment([stored[name].value for name in segments], model.record)
    if segment:
        writers[f"record_{count}.parquet"] = lambda file: file.write(segment.to_bytes())
    return kept + segments[:count], writers, added


def _segments(parts: Mapping[str, object]) -> list[str]:
    """Name the parts of the record, oldest first."""
    return [f"record_{n}" for n in range(sum(name.startswith("record_") for name in parts))]


def _write(path: Path, write: Writer) -> Path:
    with path.open("xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    copy_owner(path.parent, path)
    return path


def _write_weights(model: SavedModel, file: BinaryIO) -> None:
    weights = model.scorer.weights
    halved = model.scorer.user_tables if model.encoded.dtype == np.float16 else []
    _write_arrays({**weights, **{name: weights[name].astype(np.float16) for name in halved}}, file)


def _write_projection(model: SavedModel, file: BinaryIO) -> None:
    _write_arrays({"mean": model.projection.mean, "matrix": model.projection.matrix}, file)


def _write_arrays(arrays: Mapping[str, np.ndarray], file: BinaryIO) -> None:
    file.write(safetensors.numpy.save({n: np.asarray(a, order="C") for n, a in arrays.items()}))


def _write_lines(lines: Mapping[str, Sequence[Line]], file: BinaryIO) -> None:
    """Each line is a row: its direction, and then its threshold. Numbers keep the names' order."""
    arrays = {
        f"{number:06} {name}": np.array([np.append(*line) for line in lines[name]])
        for number, name in enumerate(lines)
    }
    _write_arrays(arrays, file)


def _write_table(table: pd.DataFrame, file: BinaryIO) -> None:
    repeating = list(table.columns.intersection(["item", "folder", "flaw"]))
    table.to_parquet(
        file, index=False, compression="zstd", use_dictionary=repeating, write_statistics=False
    )


def load(
    folder: Path,
    *,
    earlier: SavedModel | None = None,
    check_arrays: bool = True,
    read_array: matrices.Reader = matrices.map_file,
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
        return merged(
            Record.read(_checked(folder, manifest, n)) for n in _segments(manifest["files"])
        )

    return _in_one_generation(folder, folders.found_manifest, read)


def _in_one_generation(
    folder: Path, read_first: Callable[..., Any], read: Callable[..., Any]
) -> Any:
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
        raise matrices.damaged(path)
    return path


def _load(
    known: Mapping[str, Part],
    check_arrays: bool,
    read_array: matrices.Reader,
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
        return read(part, lambda path: matrices.read_rows(path, *rest), check=False)

    users = read("users", lambda path: pd.read_parquet(path)["user"])
    shape = Settings.of(manifest["settings"]), len(users), manifest["features"]
    scorer = read("weights", lambda path: FittedScorer(*shape, _arrays(path)))
    encoded = matrix("encoded")
    catalogue = with_changes(read("catalogue", pd.read_parquet), read("changes", pd.read_parquet))
    catalogue = upgrade.catalogue_of(catalogue, manifest)
    if "space" in files:
        projection = read("space", lambda path: Projection(**_arrays(path), **manifest["space"]))
        embeddings = matrices.as_rows(matrix("looks"))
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
        topics=read("topics", _read_topics) or current["topics"],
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


def _read_topics(path: Path) -> dict[str, Line]:
    return {name: lines[0] for name, lines in _read_lines(path).items()}
