"""A model's folder: its manifest, its lock, its large arrays, and which files are ours to replace.

New rows go to the end of the file, where no reader of an earlier generation looks. The header and
the checksum stay those of the first rows, and the manifest counts and checks the rest.
"""

import hashlib
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from puelvis.compat.saved_models import format_1_files, format_1_leftovers
from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.data.features import CHUNK
from puelvis.io.files import atomic, check_format, check_writable, copy_owner, read_json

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
        raise InputError(f"{folder} is no saved model: it has no {MANIFEST}. `train` saves one.")
    manifest = read_json(folder / MANIFEST)
    if not manifest.keys() & {"written_by", "checksum"}:
        raise InputError(f"{folder} is no saved model: its {MANIFEST} is not one of ours.")
    check_format(manifest, FORMAT, folder)
    if manifest.pop("checksum", None) != digest(manifest):
        raise InputError(f"{folder / MANIFEST} is damaged or edited. Restore it, or train again.")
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


Reader = Callable[[Path], np.ndarray]
_MAX_GROWTH = 0.1


class Halved(np.ndarray):
    """Rows that are kept in half precision, and come out in single. NumPy's half is very slow."""

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key].astype(np.float32)

    def take(self, *arguments: Any, **keywords: Any) -> Any:
        return np.asarray(self).take(*arguments, **keywords).astype(np.float32)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def as_rows(matrix: FloatArray) -> FloatArray:
    return matrix.view(Halved) if matrix.dtype == np.float16 else matrix


def write_rows(matrix: FloatArray, rows: IntArray, path: Path) -> None:
    shape, plain = (len(rows), matrix.shape[1]), np.asarray(matrix)
    header = {"descr": plain.dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for span in spans(len(rows), CHUNK):
            file.write(np.ascontiguousarray(plain[rows[span]]).data)


def can_hold(path: Path, matrix: FloatArray) -> bool:
    """Whether the file may gain the rows that it lacks. A hard link's other model must not."""
    grown = len(matrix) / len(np.load(path, mmap_mode="r")) - 1
    return grown == 0 or (grown <= _MAX_GROWTH and path.stat().st_nlink == 1)


def append_rows(path: Path, matrix: FloatArray, held: int) -> dict[str, Any]:
    """Write the rows after the first `held`. Return what the manifest notes of all added rows."""
    first, plain = np.load(path, mmap_mode="r"), np.asarray(matrix)
    if len(plain) > held:
        with path.open("r+b") as file:
            file.seek(first.offset + held * first.strides[0])
            file.write(np.ascontiguousarray(plain[held:]).data)
            file.flush()
            os.fsync(file.fileno())
    return {"rows": len(plain) - len(first), "checksum": digest(plain[len(first) :])}


def map_file(path: Path) -> np.ndarray:
    """The quickest way to a file's bytes. The process dies if another one truncates the file."""
    return np.asarray(np.memmap(path, np.uint8, "c"))  # Torch takes no read-only array.


def copy_file(shared: Path | None, path: Path) -> np.ndarray:
    """The safe way: read it into memory, or map a copy that processes share through a folder."""
    if shared is None:
        return np.fromfile(path, np.uint8)
    part, status = path.name.partition("-")[0], path.stat()
    copy = shared / f"{path.stem}-{status.st_size}-{status.st_ctime_ns}"
    with FileLock(shared / f".{part}.lock"):
        for outdated in set(shared.glob(f"{part}-*")) - {copy}:
            with suppress(PermissionError):  # Windows keeps a file while any process maps it.
                outdated.unlink()
        if not copy.exists():
            with atomic(copy) as scratch:
                shutil.copyfile(path, scratch)
        return map_file(copy)


def read_rows(
    path: Path, read: Reader, checksum: str | None, added: dict[str, Any] | None
) -> FloatArray:
    """Without a `checksum`, the first rows are taken on trust."""
    try:
        data = read(path)
        np.lib.format.read_magic(header := io.BytesIO(data[:4096].tobytes()))
        (count, width), _, dtype = np.lib.format.read_array_header_1_0(header)
        shape = count + (added["rows"] if added else 0), width
        matrix: FloatArray = np.ndarray(shape, dtype, data.data, header.tell())
    except (ValueError, TypeError, SyntaxError) as error:
        raise damaged(path, str(error)) from error
    first = data[: header.tell() + matrix[:count].nbytes]
    if checksum and hashlib.sha256(first.data).hexdigest() != checksum:
        raise damaged(path)
    if added and digest(matrix[count:]) != added["checksum"]:
        raise damaged(path)
    return matrix


def damaged(path: Path, how: str = "it does not match its checksum") -> InputError:
    return InputError(f"{path} is damaged: {how}. Restore the model.")
