"""Photos as a page shows them: small, embedded, and with their author's credit."""

import base64
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from puelvis.core.errors import log, some
from puelvis.data.credits import Credit, credits_in
from puelvis.encoders.options import Downloading
from puelvis.io.images import UnreadablePhoto, is_url, photo_file, render

Box = tuple[float, float, float, float]
_SIDE = 280
_AT_ONCE = 16


class Tile(NamedTuple):
    photo: str
    crop: Box | None
    label: str
    caption: str
    """The photo's own, for its alternative text."""
    credit: Credit | None
    reason: "Tile | None"
    reading: Future[str | None]

    @property
    def image(self) -> str | None:
        """The picture as a data URL; None if it cannot be read."""
        return self.reading.result()


class Album:
    """Turns photo ids into small embedded pictures, which are read side by side."""

    def __init__(
        self,
        catalogues: Sequence[pd.DataFrame],
        moved_to: Path | None,
        download: Callable[[str], bytes],
    ) -> None:
        listed = pd.concat(
            [table[["photo", "folder", "address", "caption"]] for table in catalogues]
        )
        self._listed = listed.drop_duplicates("photo", keep="last").set_index("photo")
        self._moved_to, self._download = moved_to, download
        self._decoding = threading.Semaphore(2)
        self.pool = ThreadPoolExecutor(_AT_ONCE)
        self.readings: dict[tuple[str, Box | None], Future[str | None]] = {}

    def tile(
        self, photo: str, label: str = "", reason: str | None = None, crop: Box | None = None
    ) -> Tile:
        home, address, caption = self._listed.loc[photo]
        folder, key = self._moved_to or Path(home), (photo, crop)
        if key not in self.readings:
            self.readings[key] = self.pool.submit(self._read, folder, address or photo, crop)
        credit, inset = credits_in(folder).get(photo), self.tile(reason) if reason else None
        return Tile(photo, crop, label, caption, credit, inset, self.readings[key])

    def _read(self, folder: Path, address: str, crop: Box | None) -> str | None:
        try:
            source = self._download(address) if is_url(address) else photo_file(folder, address)
            if not source:
                return None
            with self._decoding:
                picture, kind = render(source, _SIDE, _SIDE, crop, fit=True)
        except UnreadablePhoto:
            return None
        return f"data:{kind};base64,{base64.b64encode(picture).decode()}"


@contextmanager
def downloads(limits: Downloading) -> Iterator[Callable[[str], bytes]]:
    """Yield a function that fetches a URL. Photos that are files never load the HTTP libraries."""
    lock = threading.Lock()

    @cache
    def start(folder: str) -> Callable[[str], bytes]:
        from puelvis.encoders.download import Downloader

        return Downloader(limits, Path(folder)).get

    def download(url: str) -> bytes:
        with lock:
            get = start(scratch)
        return get(url)

    with tempfile.TemporaryDirectory() as scratch:
        yield download


@contextmanager
def album_of(catalogues: Sequence[pd.DataFrame], moved_to: Path | None) -> Iterator[Album]:
    """Yield an album of the catalogues' photos, and say afterwards which could not be read."""
    with downloads(Downloading(timeout=5, retries=1, cache_mb=0, per_host=_AT_ONCE)) as download:
        album = Album(catalogues, moved_to, download)
        try:
            yield album
            missing = {photo for (photo, _), read in album.readings.items() if not read.result()}
        finally:
            album.pool.shutdown(wait=False, cancel_futures=True)
    if missing:
        log.warning(
            f"{len(missing):,} photos could not be read and show as their id "
            f"({some(sorted(missing))}). If they have moved, give --photos DIR: the folder where "
            "those paths start."
        )
