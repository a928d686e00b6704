"""Photos as a page shows them: small, embedded, and with their author's credit."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from puelvis.data.credits import Credit, credits_in
from puelvis.io.images import UnreadablePhoto, as_jpeg, is_url, open_image, photo_file

_THUMBNAIL = 248


@dataclass(frozen=True)
class Shown:
    photo: str
    image: str | None
    caption: str
    credit: Credit | None
    reason: "Shown | None" = None


class Album:
    """Turns photo ids into small embedded pictures."""

    def __init__(
        self,
        catalogues: Sequence[pd.DataFrame],
        moved_to: Path | None,
        download: Callable[[str], bytes],
    ) -> None:
        listed = pd.concat(catalogues).drop_duplicates("photo")
        self._folders = listed.set_index("photo")["folder"]
        self._moved_to, self._download = moved_to, download
        self._images: dict[str, str | None] = {}

    @property
    def missing(self) -> list[str]:
        return [photo for photo, image in self._images.items() if image is None]

    def show(self, photo: str, caption: str = "", reason: str | None = None) -> Shown:
        folder = self._moved_to or Path(self._folders.get(photo, "."))
        if photo not in self._images:
            self._images[photo] = self._embedded(folder, photo)
        because = None if reason is None else self.show(reason)
        return Shown(photo, self._images[photo], caption, credits_in(folder).get(photo), because)

    def _embedded(self, folder: Path, photo: str) -> str | None:
        try:
            source = self._download(photo) if is_url(photo) else photo_file(folder, photo)
            jpeg = source and as_jpeg(open_image(source, _THUMBNAIL), _THUMBNAIL)
        except UnreadablePhoto:
            return None
        return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode() if jpeg else None
