"""A dataset's vectors as `embed` finds them: merged into its files, or still in shards."""

import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.errors import InputError, log
from puelvis.core.hashing import digest
from puelvis.data import features
from puelvis.data.features import Features, open_matrix
from puelvis.data.quality import FILE, Quality, from_columns, quality_table, write_quality
from puelvis.encoders.names import STAGES
from puelvis.io.files import atomic, check_format, new_folder

FORMAT = 2
WORK = ".embed"
"""The folder in a dataset that holds downloads and unfinished work."""
_MATRIX, _LISTING = "features.npy", "features.json"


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
            self.quality.append(from_columns(columns))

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


@dataclass(frozen=True)
class Stored:
    folder: Path
    rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=int, index=pd.Index([], "str")))
    """Each photo's row in features.npy."""
    is_ours: bool = False
    """Whether `embed` or `import` wrote that file, rather than the user."""

    @classmethod
    def find(cls, folder: Path, table: pd.DataFrame, data_rows: int, shards: Shards) -> Self:
        path = folder / _MATRIX
        if not path.exists():
            return cls(folder)
        size, listed = len(open_matrix(path)), features.read_listing(folder)[1]
        if listed is None:
            matches, rows = size == data_rows, table.set_index("photo")["row"]
        else:
            # The first release wrote its list first. Cut off there, it left the rest in shards.
            matches = len(listed) >= size and listed[size:].isin(shards.photos).all()
            rows = pd.Series(np.arange(len(listed)), listed.array)[:size]
        if not matches:
            against = f"the table's {data_rows:,}" if listed is None else _LISTING
            raise InputError(
                f"{path} has {size:,} rows, which do not match {against}. List the photo of each "
                f"row in {_LISTING}, or compute all vectors again with --replace."
            )
        return cls(folder, rows[~rows.index.duplicated()], features.is_ours(path))

    def merge(
        self, shards: Shards, without: pd.Index, encoder: str | None, quality: pd.DataFrame
    ) -> int:
        """Write the shards' vectors and the older ones, but not those of `without`. Count them."""
        fresh = pd.Index(shards.photos, dtype="str")
        chosen = ~fresh.duplicated(keep="last") & ~fresh.isin(without)
        kept = self.rows[~self.rows.index.isin(fresh) & ~self.rows.index.isin(without)]
        photos = [*kept.index, *fresh[chosen]]
        if not photos or (len(kept) == len(self.rows) and not chosen.any()):
            return len(photos)
        width = open_matrix(self.folder / _MATRIX).shape[1] if len(kept) else shards.width
        if shards.width not in (0, width):
            raise InputError(f"{self.folder / _MATRIX} is not as wide as {encoder}. Use --replace.")
        stages = STAGES.get(encoder or "", ())
        if not stages and len(kept):
            stages = features.read_stages(self.folder, width)
        with new_folder(self.folder / WORK / "ready") as ready:
            vectors = chain(self._vectors(kept), shards.vectors(chosen))
            features.write_features(ready, vectors, photos, width, encoder, stages)
            write_quality(ready, quality)
            if not self.is_ours or not self.rows.index.isin(photos).all():
                self._set_aside()
        finish_merge(self.folder)
        return len(photos)

    def _vectors(self, rows: pd.Series) -> Iterator[FloatArray]:
        """The file is mapped only while this runs: Windows cannot replace one that still is."""
        if len(rows):
            stored = Features(open_matrix(self.folder / _MATRIX), rows.to_numpy())
            yield from stored.chunks(np.arange(len(rows)))

    def _set_aside(self) -> None:
        """Keep the present files, which hold something that the new ones do not."""
        if (self.folder / _MATRIX).exists():
            names = (f"features.old-{number}" for number in count(1))
            name = next(name for name in names if not any(self.folder.glob(f"{name}.*")))
            if (self.folder / _LISTING).exists():
                shutil.copy2(self.folder / _LISTING, self.folder / f"{name}.json")
            (self.folder / _MATRIX).rename(self.folder / f"{name}.npy")
            log.warning(f"The former vectors are kept as {self.folder / name}.npy.")


def finish_merge(folder: Path) -> None:
    """Move new files into place. A matrix never meets another's list, wherever this is cut off."""
    ready = folder / WORK / "ready"
    if (ready / _MATRIX).exists():
        (folder / _MATRIX).unlink(missing_ok=True)
        for name in (_LISTING, FILE, _MATRIX):
            if (ready / name).exists():
                (ready / name).replace(folder / name)
    shutil.rmtree(ready, ignore_errors=True)
