"""What `embed` has computed and not yet merged into the dataset's files."""

import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.hashing import digest
from puelvis.data.quality import Quality, completed, quality_table
from puelvis.io.files import atomic, check_format

FORMAT = 2


class Shards:
    """Small files of photos' vectors and quality, one folder per encoder."""

    def __init__(self, home: Path, encoder: str | None) -> None:
        self._folder = home / f"pieces-{digest(encoder)}"
        self._paths: list[Path] = []
        self.photos: list[str] = []
        """Those with a vector. Where one comes twice, the later counts."""
        self.width = 0
        self.quality = [quality_table()]
        for path in sorted(self._folder.glob("[!.]*.npz")):
            try:
                with np.load(path) as shard:
                    stored = {name: shard[name] for name in {*shard, "photos", "vectors"}}
            except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
                path.unlink()  # Its photos are simply computed again.
                continue
            check_format(stored, FORMAT, path)
            self._note(path, stored)

    def add(self, quality: Sequence[Quality], vectors: Mapping[str, FloatArray]) -> None:
        measured = quality_table(quality).reset_index()
        texts = {"photo": "U", "flaw": "U"}
        stored = {
            "format": np.array(FORMAT),
            "photos": np.array(list(vectors), dtype=str),
            "vectors": np.array(list(vectors.values()), dtype=np.float32),
            **{f"quality.{n}": np.array(measured[n].array, texts.get(n)) for n in Quality._fields},
        }
        number = int(self._paths[-1].name[:8]) + 1 if self._paths else 0
        path = self._folder / f"{number:08}-{uuid.uuid4().hex[:8]}.npz"
        with atomic(path) as scratch:
            np.savez(scratch, allow_pickle=False, **stored)
        self._note(path, stored)

    def _note(self, path: Path, stored: Mapping[str, np.ndarray]) -> None:
        self._paths.append(path)
        self.photos += stored["photos"].tolist()
        self.width = stored["vectors"].shape[-1] or self.width
        if "quality.photo" in stored:  # The first release measured nothing.
            columns = {k.partition(".")[2]: stored[k] for k in stored if k.startswith("quality.")}
            self.quality.append(completed(columns))

    def vectors(self, chosen: BoolArray) -> Iterator[FloatArray]:
        """Yield the vectors of the chosen ones among `photos`."""
        start = 0
        for path in self._paths:
            with np.load(path) as shard:
                vectors = shard["vectors"]
            yield vectors[chosen[start : start + len(vectors)]]
            start += len(vectors)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
