"""Photos as a page shows them: small, embedded, and with their author's credit."""

import base64
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from puelvis.core.progress import Progress
from puelvis.data.credits import Credit, credits_in
from puelvis.io.images import UnreadablePhoto, as_jpeg, is_url, open_image, photo_file

_THUMBNAIL = 248
AT_ONCE = 16


@dataclass(frozen=True)
class Shown:
    photo: str
    caption: str
    credit: Credit | None
    reason: "Shown | None"
    album: "Album" = field(repr=False)

    @property
    def image(self) -> str | None:
        return self.album.images().get(self.photo)


class Album:
    """Turns photo ids into small embedded pictures. All are read together, on the first use."""

    def __init__(
        self,
        catalogues: Sequence[pd.DataFrame],
        moved_to: Path | None,
        download: Callable[[str], bytes],
    ) -> None:
        listed = pd.concat([table[["photo", "folder"]] for table in catalogues])
        self._folders = listed.drop_duplicates("photo", keep="last").set_index("photo")["folder"]
        self._moved_to, self._download = moved_to, download
        self._wanted: dict[str, Path] = {}
        self._images: dict[str, str | None] = {}
        self._decoding = threading.Semaphore(2)

    @property
    def missing(self) -> list[str]:
        return sorted(photo for photo, image in self.images().items() if image is None)

    def show(self, photo: str, caption: str = "", reason: str | None = None) -> Shown:
        folder = self._moved_to or Path(self._folders.get(photo, "."))
        if photo not in self._images:
            self._wanted[photo] = folder
        because = None if reason is None else self.show(reason)
        return Shown(photo, caption, credits_in(folder).get(photo), because, self)

    def images(self) -> dict[str, str | None]:
        """Return each shown photo as a data URL; None where it cannot be read."""
        if self._wanted:
            wanted, self._wanted = self._wanted, {}
            progress, pool = Progress("Photos", len(wanted), every=2), ThreadPoolExecutor(AT_ONCE)
            try:
                reading = {pool.submit(self._read, *entry): entry[0] for entry in wanted.items()}
                for read in as_completed(reading):
                    self._images[reading[read]] = read.result()
                    progress.advance()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        return self._images

    def _read(self, photo: str, folder: Path) -> str | None:
        try:
            source = self._download(photo) if is_url(photo) else photo_file(folder, photo)
            with self._decoding:
                jpeg = source and as_jpeg(open_image(source, _THUMBNAIL), _THUMBNAIL)
        except UnreadablePhoto:
            return None
        return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode() if jpeg else None
