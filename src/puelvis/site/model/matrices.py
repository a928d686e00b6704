"""The large arrays of a saved model, a row a photo. They are mapped, so processes share them.

New rows go to the end of the file, where no reader of an earlier generation looks. The header and
the checksum stay those of the first rows, and the manifest counts and checks the rest.
"""

import hashlib
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.data.features import CHUNK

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


def write_rows(matrix: FloatArray, rows: IntArray, file: BinaryIO) -> None:
    shape, plain = (len(rows), matrix.shape[1]), np.asarray(matrix)
    header = {"descr": plain.dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for span in spans(len(rows), CHUNK):
        file.write(np.ascontiguousarray(plain[rows[span]]).data)


def can_hold(path: Path, matrix: FloatArray) -> bool:
    """Whether the file may gain the rows that it lacks. A hard link's other model must not."""
    grown = len(matrix) / len(_first_rows(path)) - 1
    return grown == 0 or (grown <= _MAX_GROWTH and path.stat().st_nlink == 1)


def append_rows(path: Path, matrix: FloatArray, held: int) -> dict[str, Any]:
    """Write the rows after the first `held`. Return what the manifest notes of all added rows."""
    first, plain = _first_rows(path), np.asarray(matrix)
    if len(plain) > held:
        with path.open("r+b") as file:
            file.seek(first.offset + held * first.strides[0])
            file.write(np.ascontiguousarray(plain[held:]).data)
            file.flush()
            os.fsync(file.fileno())
    return {"rows": len(plain) - len(first), "checksum": digest(plain[len(first) :])}


def read_rows(path: Path, checksum: str | None, added: dict[str, Any] | None) -> FloatArray:
    """Map the file. Without a `checksum`, its first rows are taken on trust."""
    first = _first_rows(path)
    shape = len(first) + (added["rows"] if added else 0), first.shape[1]
    try:
        # Copy-on-write, since torch takes no read-only array.
        matrix = np.asarray(np.memmap(path, first.dtype, "c", first.offset, shape))
    except ValueError as error:
        raise damaged(path, str(error)) from error
    if checksum:
        state = hashlib.sha256(np.memmap(path, np.uint8, "r", 0, first.offset + first.nbytes).data)
        if state.hexdigest() != checksum:
            raise damaged(path)
    if added and digest(matrix[len(first) :]) != added["checksum"]:
        raise damaged(path)
    return matrix


def damaged(path: Path, how: str = "it does not match its checksum") -> InputError:
    return InputError(f"{path} is damaged: {how}. Restore the model.")


def _first_rows(path: Path) -> np.memmap:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise damaged(path, str(error)) from error
