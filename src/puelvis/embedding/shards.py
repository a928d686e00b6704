"""Vectors that `embed` has computed and not yet merged into features.npy."""

import shutil
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from puelvis.core.arrays import FloatArray
from puelvis.core.hashing import digest
from puelvis.io.files import atomic, check_format

FORMAT = 1


class Shards:
    """Small files of (photos, vectors), one folder per encoder."""

    def __init__(self, home: Path, encoder: str) -> None:
        self._folder = home / f"pieces-{digest(encoder)}"
        self._paths: list[Path] = []
        self.photos: list[str] = []
        self.width = 0
        for path in sorted(self._folder.glob("[!.]*.npz")):
            try:
                with np.load(path) as shard:
                    stored = {name: shard[name] for name in ("format", "photos", "vectors")}
            except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
                path.unlink()  # Its photos are simply computed again.
                continue
            check_format(stored, FORMAT, path)
            self._note(path, stored["photos"].tolist(), stored["vectors"])

    def add(self, photos: Sequence[str], vectors: FloatArray) -> None:
        path = self._folder / f"{len(self._paths):08}-{uuid.uuid4().hex[:8]}.npz"
        with atomic(path) as scratch:
            np.savez(scratch, format=FORMAT, photos=np.array(photos), vectors=vectors)
        self._note(path, photos, vectors)

    def _note(self, path: Path, photos: Sequence[str], vectors: FloatArray) -> None:
        self._paths.append(path)
        self.photos += photos
        self.width = vectors.shape[1]

    def vectors(self) -> Iterator[FloatArray]:
        for path in self._paths:
            with np.load(path) as shard:
                yield shard["vectors"]

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
