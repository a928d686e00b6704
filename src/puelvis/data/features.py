"""Photo vectors: taken from Python, or memory-mapped from disk, checked, and written in chunks."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.core.errors import InputError, as_input_error, log, some
from puelvis.io.files import atomic, check_format, read_json, write_json
from puelvis.io.ids import as_text, photo_ids

FORMAT = 1
CHUNK = 2048
# The checksum follows the array inside features.npy, where NumPy ignores it. So it cannot be
# parted from its file, and a file that a user saves again simply has none.
_TRAILER = struct.Struct("<12sI")
_TRAILER_MARK = b"puelvis-crc1"


@dataclass(frozen=True)
class Features:
    """One vector per photo. `features[photos]` is float32, of shape (*photos.shape, width)."""

    matrix: FloatArray
    rows: IntArray
    """The matrix row of each photo."""
    stages: tuple[int, ...] = ()
    """The widths of a vector's consecutive parts, where the encoder gives several layers.

    Early stages keep light, colour and framing. The last one says what the photo shows.
    """

    def of(self, photos: IntArray | BoolArray) -> "Features":
        """Return the features of some photos, numbered from zero."""
        return replace(self, rows=self.rows[photos])

    @property
    def content(self) -> slice:
        """The columns that say what a photo shows."""
        return slice(sum(self.stages[:-1]), self.width)

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def __getitem__(self, photos: IntArray | slice) -> FloatArray:
        with np.errstate(over="ignore"):
            return self.as_stored(photos).astype(np.float32, copy=False)

    def as_stored(self, photos: IntArray | slice) -> FloatArray:
        # take() is the faster, but would first copy a whole column-major matrix.
        if self.matrix.flags.c_contiguous:
            return self.matrix.take(self.rows[photos], axis=0)
        return self.matrix[self.rows[photos]]

    def chunks(self, photos: IntArray) -> Iterator[FloatArray]:
        return (self[photos[span]] for span in spans(len(photos), CHUNK))

    def check_and_hash(self, names: pd.Series, source: Path) -> IntArray:
        """Refuse unusable vectors, and return a 64-bit hash of each photo's vector."""
        hashes = np.empty(len(self.rows), dtype=np.uint64)
        factors = np.random.PCG64(0).random_raw(self.width) | np.uint64(1)
        in_file_order = np.argsort(self.rows, kind="stable")
        for span in spans(len(self.rows), CHUNK // 8):
            photos = in_file_order[span]
            vectors = self[photos] + np.float32(0)  # Adding zero turns -0.0 into 0.0.
            if problem := first_unusable(vectors):
                photo = photos[problem[0]]
                raise InputError(
                    f"{source}: row {self.rows[photo]} (photo {names.iloc[photo]!r}) "
                    f"{problem[1]}. Compute its vector again, or remove that photo."
                )
            hashes[photos] = np.einsum("nw,w->n", vectors.view(np.uint32), factors)
        return hashes


def first_unusable(vectors: FloatArray) -> tuple[int, str] | None:
    """Return the first row that has no direction, and why."""
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.einsum("nw,nw->n", vectors, vectors)
    bad = np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))
    if not len(bad):
        return None
    row = int(bad[0])
    if lengths[row] == 0:
        return row, "is all zeros"
    return row, "holds NaN" if np.isnan(vectors[row]).any() else "holds an infinite or huge value"


def check_matrix(matrix: object, source: Path) -> FloatArray:
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or not matrix.shape[1]:
        shape = getattr(matrix, "shape", type(matrix).__name__)
        raise InputError(f"{source} must hold one row of numbers per photo, not {shape}.")
    if matrix.dtype.kind not in "fiu":
        raise InputError(f"{source} holds {matrix.dtype} values. Save the vectors as floats.")
    return matrix


def open_matrix(path: Path) -> FloatArray:
    """Map a .npy file into memory. One that we wrote must still match its checksum."""
    problem = f"{path} is cut short, damaged or no .npy array of numbers"
    with as_input_error((ValueError, EOFError, SyntaxError), problem, "Restore or compute it."):
        mapped = np.lib.format.open_memmap(path, mode="r")
    matrix = check_matrix(np.asarray(mapped), path)
    with path.open("rb") as file:
        file.seek(mapped.offset + mapped.nbytes)
        trailer = file.read(_TRAILER.size)
    is_ours = trailer.startswith(_TRAILER_MARK) and matrix.flags.c_contiguous
    if is_ours and trailer != _TRAILER.pack(_TRAILER_MARK, zlib.crc32(matrix.data)):
        raise InputError(
            f"{path} is damaged: it no longer matches its checksum. Restore it, or compute it "
            "again. If you edited it in place on purpose, save it anew with numpy.save."
        )
    return matrix


def is_ours(path: Path) -> bool:
    """Whether a .npy file is as `write_features` left it, rather than saved by the user."""
    with path.open("rb") as file:
        file.seek(-_TRAILER.size, os.SEEK_END)
        return file.read().startswith(_TRAILER_MARK)


def read_listing(folder: Path) -> tuple[str | None, pd.Series | None]:
    """Return the encoder and the photo of each row, as far as features.json gives them."""
    path = folder / "features.json"
    if not path.exists():
        return None, None
    listing = read_json(path)
    check_format(listing, FORMAT, path)
    encoder, photos = listing.get("encoder") or None, listing.get("photos")
    if not isinstance(encoder, str | None) or not isinstance(photos, list | None):
        raise InputError(f'{path} must look like {{"encoder": "<name>", "photos": [...]}}.')
    if photos is None:
        return encoder, None
    return encoder, photo_ids(pd.Series(list(map(as_text, photos)), dtype="str").str.strip())


def read_stages(folder: Path, width: int) -> tuple[int, ...]:
    path = folder / "features.json"
    stages = (read_json(path).get("stages") if path.exists() else None) or []
    is_widths = isinstance(stages, list) and all(type(n) is int and n > 0 for n in stages)
    if not is_widths or sum(stages) not in (0, width):
        raise InputError(f"{path}: the stages must be a list of widths that add up to {width}.")
    return tuple(stages) if len(stages) > 1 else ()


def match_rows(
    table: pd.DataFrame, data_rows: int, folder: Path
) -> tuple[pd.DataFrame, FloatArray, str | None]:
    """Return the triads that have a vector, with its `row`; the matrix; and the encoder's name."""
    path = folder / "features.npy"
    if not path.exists():
        raise InputError(f"{path} does not exist. Compute it with `puelvis embed {folder}`.")
    matrix = open_matrix(path)
    encoder, photos = read_listing(folder)
    if photos is None:
        if len(matrix) != data_rows:
            raise InputError(
                f"{path} has {len(matrix):,} rows, but the table has {data_rows:,} data rows. "
                "Row n must be the vector of the n-th data row, unless features.json lists the "
                "photo of each row."
            )
        return table, matrix, encoder
    if len(matrix) != len(photos):
        raise InputError(
            f"{path} has {len(matrix):,} rows, but features.json lists {len(photos):,} photos. "
            "If `puelvis embed` was interrupted, run it again."
        )
    listed = pd.DataFrame({"photo": photos, "row": photos.index})
    has_vector = pd.Index(photos.unique()).get_indexer(table["photo"]) >= 0
    if not has_vector.any():
        raise InputError(
            f"No photo of the table ({some(table['photo'])}) is listed in "
            f"{folder / 'features.json'} ({some(photos)})."
        )
    if not has_vector.all():
        log.warning(
            f"{folder}: left out {(~has_vector).sum():,} photos that have no vector "
            f"({some(table['photo'][~has_vector])}). `puelvis embed` computes the missing ones."
        )
    matched = table.drop(columns="row").join(listed.set_index("photo"), on="photo", how="inner")
    return matched.astype({"row": int}), matrix, encoder


def write_features(
    folder: Path,
    chunks: Iterable[FloatArray],
    photos: Sequence[str],
    width: int,
    encoder: str | None,
    stages: Sequence[int] = (),
) -> None:
    """Write features.npy and features.json, holding one chunk in memory at a time."""
    with atomic(folder / "features.npy") as scratch:
        with scratch.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(photos), width)}
            np.lib.format.write_array_header_1_0(file, header)
            checksum = 0
            for chunk in chunks:
                data = np.ascontiguousarray(chunk, dtype="<f4").data
                file.write(data)
                checksum = zlib.crc32(data, checksum)
            file.write(_TRAILER.pack(_TRAILER_MARK, checksum))
        # The list lands first: a matrix without its list would be matched to the table by row.
        about = {"format": FORMAT, "encoder": encoder} | ({"stages": stages} if stages else {})
        write_json(folder / "features.json", about | {"photos": list(photos)})


def as_matrix(vectors: Any, rows: int, stages: Sequence[int]) -> FloatArray:
    """Return (rows, width) numbers from an array, a tensor, a DataFrame, or a list of rows."""
    with as_input_error((ValueError, TypeError), "The vectors must be rows, all of one width"):
        is_rows = isinstance(vectors, list | tuple) or getattr(vectors, "ndim", 0) == 1
        matrix = np.array([*map(_as_array, vectors)]) if is_rows else _as_array(vectors)
        matrix = matrix.astype(float) if matrix.dtype == object else matrix
    check_matrix(matrix, Path("vectors"))
    if len(matrix) != rows:
        raise InputError(
            f"There are {len(matrix):,} vectors, but the frame has {rows:,} rows. Vector n must "
            "belong to the n-th row."
        )
    if len(stages) and (min(stages) < 1 or sum(stages) != matrix.shape[1]):
        raise InputError(f"The stages must be widths that add up to {matrix.shape[1]}.")
    return matrix


def _as_array(values: Any) -> np.ndarray:
    # A tensor may be on a GPU, need gradients or be bfloat16. Reading data imports no torch.
    return np.asarray(values.detach().cpu().float() if hasattr(values, "detach") else values)
