"""From photos to their quality and vectors: finding what changed, decoding and encoding."""

import hashlib
import zlib
from collections.abc import Container, Generator, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.hashing import digest, sha256
from puelvis.core.threads import cores, in_threads
from puelvis.data.features import first_unusable
from puelvis.data.quality import Quality
from puelvis.encoders.download import Download, Downloader
from puelvis.encoders.encoder import Encoder
from puelvis.encoders.pixels import composition, inspect
from puelvis.io.images import UnreadablePhoto, is_url, open_image, photo_file

PLACEHOLDER = "placeholder"
_URLS_OF_A_PLACEHOLDER = 3


def checksum(content: bytes | Path) -> int:
    full = sha256(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    return int(full[:16], 16)


def stamp(path: Path) -> int:
    """Copying can keep a file's size and modification time, but not its change time. Never 0."""
    status = path.stat()
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}".encode()
    return (status.st_size % 2**30 + 1) << 32 | zlib.crc32(times)


def find_replaced(
    folder: Path, quality: pd.DataFrame, addresses: pd.Series
) -> tuple[list[str], pd.Series, list[str]]:
    """Return the photos that have changed, new stamps for those only touched, and those gone."""
    touched, gone = [], []
    files = quality.loc[quality["stamp"] > 0, ["checksum", "stamp"]]
    files["address"] = addresses[files.index]
    for photo, old_checksum, old_stamp, address in files.itertuples():
        if not (path := photo_file(folder, address)):
            gone += [] if is_url(address) else [photo]
            continue
        with suppress(OSError):
            if stamp(path) != old_stamp:
                touched.append((photo, path, old_checksum))

    def new_stamp(task: tuple[str, Path, int]) -> tuple[str, int]:
        photo, path, old_checksum = task
        with suppress(OSError):
            if (found := stamp(path)) and checksum(path) == old_checksum:
                return photo, found
        return photo, 0

    stamps = pd.Series(dict(in_threads(new_stamp, touched, cores(), 64)), dtype=np.uint64)
    return stamps.index[stamps == 0].tolist(), stamps[stamps != 0], gone


def find_newer(files: dict[str, Path], than: Path) -> list[str]:
    """Guess which files were replaced, where no checksum was noted.

    If most are newer than their vectors, the folder was copied, and times say nothing.
    """
    written = than.stat().st_mtime
    newer = [photo for photo, path in files.items() if path.stat().st_mtime > written]
    return newer if 2 * len(newer) <= len(files) else []


def mark_placeholders(quality: pd.DataFrame) -> pd.DataFrame:
    """Mark the URLs that were redirected to a flat card, or to a picture that others were too."""
    sharing = quality.groupby("redirect")["flaw"].transform("size")
    is_card = (sharing >= _URLS_OF_A_PLACEHOLDER) | (quality["flaw"] == "flat")
    is_placeholder = is_card & (quality["redirect"] > 0)
    return quality.assign(flaw=quality["flaw"].mask(is_placeholder, PLACEHOLDER))


_Source = Download | Path | UnreadablePhoto


class Reading(NamedTuple):
    """What came of one photo: a `failure`, or its quality and perhaps its vector."""

    photo: str
    failure: str = ""
    quality: Quality | None = None
    values: np.ndarray | None = None
    """The network's input, and after it the vector."""


class Workers(NamedTuple):
    folder: Path
    addresses: Mapping[str, str]
    """The photos to read, each with its URL or path."""
    downloader: Downloader
    encoder: Encoder | None
    to_encode: Container[str]
    """The other photos are only measured."""

    def run(self, batch_size: int) -> Generator[list[Reading], None, None]:
        """Yield batches in any order. Only a few are in memory at a time."""
        photos = list(self.addresses)
        sources = (source for source in map(self._fetch, photos))
        if any(map(is_url, self.addresses.values())):
            sources = in_threads(self._fetch, photos, self.downloader.limits.connections, cores())
        decoded = in_threads(self._decode, sources, cores(), batch_size)
        batches: Iterator[list[Reading]] = iter(lambda: list(islice(decoded, batch_size)), [])
        threads = self.encoder.threads if self.encoder else 1
        with closing(sources), closing(decoded):
            try:
                yield from in_threads(self._encode, batches, threads, ahead=1)
            finally:
                self.downloader.stopped.set()

    def _fetch(self, photo: str) -> tuple[str, _Source]:
        if not is_url(address := self.addresses[photo]):
            return photo, photo_file(self.folder, address) or UnreadablePhoto("no such file")
        try:
            return photo, self.downloader.fetch(address, fresh=photo in self.to_encode)
        except UnreadablePhoto as error:
            return photo, error

    def _decode(self, fetched: tuple[str, _Source]) -> Reading:
        photo, source = fetched
        if isinstance(source, UnreadablePhoto):
            return Reading(photo, str(source))
        encoder = self.encoder if photo in self.to_encode else None
        try:
            # Noted before decoding, so that a file which changes meanwhile is seen to have.
            origin = _origin(source)
            content = source if isinstance(source, Path) else source.data
            picture = open_image(content, (encoder or Encoder).side)
        except (UnreadablePhoto, OSError) as error:
            self.downloader.forget(self.addresses[photo])
            return Reading(photo, str(error))
        flaw, pixels, turned = inspect(picture)
        width, height = picture.info["full_size"]
        colours = composition(picture)
        quality = Quality(photo, flaw, pixels, *origin, turned, width, height, *colours)
        return Reading(photo, "", quality, encoder.prepare(picture) if encoder else None)

    def _encode(self, batch: list[Reading]) -> list[Reading]:
        prepared = [reading.values for reading in batch if reading.values is not None]
        vectors = iter(self.encoder.encode(prepared) if self.encoder and prepared else ())
        return [r if r.values is None else _with_vector(r, next(vectors)) for r in batch]


def _origin(source: Download | Path) -> tuple[int, int, int]:
    """Return the checksum, stamp and redirect of `Quality`."""
    if isinstance(source, Path):
        file_stamp = stamp(source)
        return checksum(source), file_stamp, 0
    content, target = checksum(source.data), source.redirect.partition("?")[0]
    return content, 0, int(digest(target, content), 16) if target else 0


def _with_vector(reading: Reading, vector: np.ndarray) -> Reading:
    if problem := first_unusable(vector[None]):
        return Reading(reading.photo, f"its vector {problem[1]}")
    return reading._replace(values=vector)
