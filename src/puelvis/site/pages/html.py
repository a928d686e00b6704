"""Renders the site's pages, with their embedded photos and the commands that they offer.

A page gets mailed, so it names a model's folder only from the folder where the page was made. Run
elsewhere, that path may lead to another model. So the command also carries a code for the place.
"""

import base64
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

from puelvis.core.errors import InputError, log, redact, some
from puelvis.core.hashing import digest
from puelvis.data.credits import Credit, credits_in
from puelvis.encoders.download import Downloader
from puelvis.encoders.options import Downloading
from puelvis.io.images import UnreadablePhoto, is_url, photo_file, render_photo
from puelvis.io.output import load_templates, quoted
from puelvis.site.edits.sources import is_registered, name_of
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Box

_SIDE, _AT_ONCE = 280, 16
_TEMPLATES = load_templates("puelvis.site.pages")
# An apostrophe keeps an id from passing for a flag. `match_id` takes it off again.
_TEMPLATES.filters["argument"] = lambda photo: quoted(f"'{photo}" if photo[:1] == "-" else photo)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def path_argument(path: str | Path) -> str:
    relative = os.path.relpath(Path(path).resolve())
    return quoted(f"./{relative}" if relative.startswith("-") else relative)


def avoid_command(model: str | Path) -> str:
    """Return the start of an `avoid` that edits this model or none."""
    argument = quoted(str(model)) if is_registered(model) else path_argument(model)
    return f"puelvis avoid {argument} --check {model_code(model)}"


def model_code(model: str | Path) -> str:
    """All versions of a name in one registry have one code, as they share their rules."""
    if not is_registered(model):
        return digest(str(Path(model).resolve()))[:8]
    registry = redact(os.environ.get("MLFLOW_TRACKING_URI", "")).rstrip("/") or str(Path.cwd())
    return digest(registry, name_of(model))[:8]


def check_model(model: str | Path, code: str | None) -> None:
    if code is not None and code != model_code(model):
        raise InputError(
            f"{model} is not the model that the page showed, so nothing was changed. Run the "
            "command in the folder, and with the MLFLOW_TRACKING_URI, where the page was made. If "
            "the model has moved, leave out --check."
        )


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
    """Turns photo ids into small embedded pictures, which are read side by side.

    At the end of its block, it says which could not be read.
    """

    def __init__(self, models: Sequence[SavedModel], moved_to: Path | None) -> None:
        listed = pd.concat([m.catalogue[["photo", "folder", "address", "caption"]] for m in models])
        self._listed = listed.drop_duplicates("photo", keep="last").set_index("photo")
        self._moved_to = moved_to
        self._download = Downloader(Downloading(timeout=5, retries=1, per_host=_AT_ONCE)).get
        self._decoding, self._pool = threading.Semaphore(2), ThreadPoolExecutor(_AT_ONCE)
        self._readings: dict[tuple[str, Box | None], Future[str | None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._pool.shutdown(wait=not error, cancel_futures=bool(error))
        readings = () if error else self._readings.items()
        if missing := sorted({photo for (photo, _), read in readings if not read.result()}):
            log.warning(
                f"{len(missing):,} photos could not be read and show as their id "
                f"({some(missing)}). If they have moved, give --photos DIR: the folder where "
                "those paths start."
            )

    def tile(
        self, photo: str, label: str = "", reason: str | None = None, crop: Box | None = None
    ) -> Tile:
        home, address, caption = self._listed.loc[photo]
        folder, key = self._moved_to or Path(home), (photo, crop)
        if key not in self._readings:
            self._readings[key] = self._pool.submit(self._read, folder, address or photo, crop)
        credit, inset = credits_in(folder).get(photo), self.tile(reason) if reason else None
        return Tile(photo, crop, label, caption, credit, inset, self._readings[key])

    def _read(self, folder: Path, address: str, crop: Box | None) -> str | None:
        try:
            source = self._download(address) if is_url(address) else photo_file(folder, address)
            if not source:
                return None
            with self._decoding:
                picture, kind = render_photo(source, _SIDE, _SIDE, crop, fit=True)
        except UnreadablePhoto:
            return None
        return f"data:{kind};base64,{base64.b64encode(picture).decode()}"
