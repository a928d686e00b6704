"""Photos as a page shows them: small, embedded, and with their author's credit."""

import base64
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from puelvis.core.console import Progress
from puelvis.core.errors import some
from puelvis.data.credits import Credit, credits_in
from puelvis.encoders.download import Downloader
from puelvis.encoders.options import Downloading
from puelvis.io.images import UnreadablePhoto, is_url, photo_file, rendered

log = logging.getLogger(__name__)

Box = tuple[float, float, float, float]
_SIDE = 280
_AT_ONCE = 16


@dataclass(frozen=True)
class Tile:
    photo: str
    crop: Box | None
    caption: str
    credit: Credit | None
    reason: "Tile | None"
    album: "Album" = field(repr=False)

    @property
    def image(self) -> str | None:
        return self.album.images()[self.photo, self.crop]


class Album:
    """Turns photo ids into small embedded pictures. All are read together, on the first use."""

    def __init__(
        self,
        catalogues: Sequence[pd.DataFrame],
        moved_to: Path | None,
        download: Callable[[str], bytes],
    ) -> None:
        listed = pd.concat([table[["photo", "folder", "address"]] for table in catalogues])
        self._listed = listed.drop_duplicates("photo", keep="last").set_index("photo")
        self._moved_to, self._download = moved_to, download
        self._wanted: dict[tuple[str, Box | None], tuple[Path, str]] = {}
        self._images: dict[tuple[str, Box | None], str | None] = {}
        self._decoding = threading.Semaphore(2)

    @property
    def missing(self) -> list[str]:
        return sorted({photo for (photo, _), image in self.images().items() if image is None})

    def tile(
        self, photo: str, caption: str = "", reason: str | None = None, crop: Box | None = None
    ) -> Tile:
        home, address = self._listed.loc[photo]
        folder = self._moved_to or Path(home)
        if (photo, crop) not in self._images:
            self._wanted[photo, crop] = folder, address or photo
        because = None if reason is None else self.tile(reason)
        return Tile(photo, crop, caption, credits_in(folder).get(photo), because, self)

    def images(self) -> dict[tuple[str, Box | None], str | None]:
        """Return each photo and crop as a data URL; None where it cannot be read."""
        if self._wanted:
            wanted, self._wanted = self._wanted, {}
            progress, pool = Progress("Photos", len(wanted), every=2), ThreadPoolExecutor(_AT_ONCE)
            try:
                reading = {pool.submit(self._read, *at, key[1]): key for key, at in wanted.items()}
                for read in as_completed(reading):
                    self._images[reading[read]] = read.result()
                    progress.advance()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        return self._images

    def _read(self, folder: Path, address: str, crop: Box | None) -> str | None:
        try:
            source = self._download(address) if is_url(address) else photo_file(folder, address)
            if not source:
                return None
            with self._decoding:
                picture, kind = rendered(source, _SIDE, _SIDE, crop, fit=True)
        except UnreadablePhoto:
            return None
        return f"data:{kind};base64,{base64.b64encode(picture).decode()}"


@contextmanager
def album_of(catalogues: Sequence[pd.DataFrame], moved_to: Path | None) -> Iterator[Album]:
    """Yield an album of the catalogues' photos, and say afterwards which could not be read."""
    with tempfile.TemporaryDirectory() as cache:
        limits = Downloading(timeout=5, retries=1, cache_mb=0, per_host=_AT_ONCE)
        yield (album := Album(catalogues, moved_to, Downloader(limits, Path(cache)).get))
    if album.missing:
        log.warning(
            f"{len(album.missing):,} photos could not be read and show as their id "
            f"({some(album.missing)}). If they have moved, give --photos DIR: the folder where "
            "those paths start."
        )
